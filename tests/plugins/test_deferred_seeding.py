"""Users' code that sets a random generator around a deferred transform."""

import random

import numpy as np
import pytest
from helpers import picture
from PIL import Image
from torch_datasets import (
    COUNT,
    Files,
    assert_like_pytorch,
    assert_same,
    augmenting,
    fixed,
    seed_all,
    torch,
    transforms,
    write_folder,
)
from tv_samples import Objects, assert_compiled_like_pytorch, unzip

from headrace.errors import HeadraceWarning
from headrace.plugin.pytorch import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("folder"))


def with_one_state(transform, image, index):
    state = torch.get_rng_state()
    first = transform(image)
    torch.set_rng_state(state)
    return first, augmenting()(image.convert("L"))


def with_one_seed(transform, image, index):
    seed_all(index)
    first = transform(image)
    seed_all(index)
    return first, transform(image.convert("L"))


@pytest.mark.parametrize(("make", "workers"), [(with_one_state, 0), (with_one_seed, 1)])
def test_an_image_and_its_mask_are_cropped_alike_by_setting_the_generator(root, make, workers):
    def opened_twice(transform, image, index):
        return make(transform, Image.open(sorted(root.glob("*/*"))[index]).convert("RGB"), index)

    with pytest.warns(HeadraceWarning, match="sets the state of a random generator"):
        assert_like_pytorch(Files(root, opened_twice, augmenting()), 4, num_workers=workers)


def seed_python(seed):
    random.seed(seed)
    np.random.seed(seed)


def by_a_helper(transform, image, index):
    seed_python(index)
    random.random()  # the state no longer shows the seeding
    first = transform(image)
    seed_python(index)
    random.random()
    return first, transform(image.copy())


SEEDERS = {"both": seed_python}


def by_a_helper_that_no_name_shows(transform, image, index):
    results = []
    for each in (image, image.copy()):
        SEEDERS["both"](index + 77)
        results.append(transform(each))
    return results


class Replay:
    def save(self):
        self.state = random.getstate()

    def restore(self):
        random.setstate(self.state)


def by_an_object_that_saves_the_state(transform, image, index):
    (replay := Replay()).save()
    first = transform(image)
    replay.restore()
    return first, transform(image.copy())


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "make", [by_a_helper, by_a_helper_that_no_name_shows, by_an_object_that_saves_the_state]
)
def test_a_helper_may_set_the_generator(root, make, workers):
    def opened(transform, image, index):
        return make(transform, Image.open(sorted(root.glob("*/*"))[index]).convert("RGB"), index)

    choice = transforms.RandomChoice([transforms.RandomVerticalFlip(p) for p in (0, 1)])
    dataset = Files(root, opened, transforms.Compose([choice, fixed()]))
    with pytest.warns(HeadraceWarning, match="sets the state of a random generator"):
        ((images, masks),) = DataLoader(dataset, COUNT, num_workers=workers)
    assert_same(images, masks)


class Pairs(Files):
    def save(self):
        pass

    restore = save

    def __getitem__(self, index):
        image = Image.fromarray(picture(20, 30))
        self.save()
        first = self.transform(image)
        self.restore()
        return first, self.transform(image.copy())


class ReplayedPairs(Pairs):
    def save(self):
        self.state = torch.get_rng_state()

    def restore(self):
        torch.set_rng_state(self.state)


@pytest.mark.filterwarnings("ignore:.*sets the state of a random generator")
def test_only_a_later_part_of_a_data_set_may_set_the_generator(root):
    parts = [each(root, transform=augmenting()) for each in (Pairs, ReplayedPairs)]
    ((images, masks),) = DataLoader(parts[0] + parts[1], 2 * COUNT)
    assert_same(images[COUNT:], masks[COUNT:])


def test_a_data_set_may_draw_from_generators_that_were_seeded_before(root, no_pillow):
    choice = transforms.RandomChoice([transforms.RandomVerticalFlip(p) for p in (0, 1)])
    transform = transforms.Compose([choice, fixed()])
    loader = DataLoader(Files(root, lambda t, image, i: (t(image), random.random()), transform), 4)
    seed_python(1)
    for step, _ in enumerate(loader):
        seed_python(step)
    assert "Whole batches are decoded" in loader.explain()


def test_a_training_loop_may_set_the_generator(root, no_pillow):
    for step, _ in enumerate(loader := DataLoader(Files(root, transform=augmenting()), 4)):
        torch.manual_seed(step)
    assert "Whole batches are decoded" in loader.explain()


def seeding_pytorch(image):
    torch.manual_seed(image.width)
    return image


def seeding_python(image):
    random.seed(image.width)
    return image


class OneState:
    def save(self, image):
        self.state = torch.get_rng_state()
        return image

    def restore(self, mask):
        torch.set_rng_state(self.state)
        return mask


ONE_STATE = OneState()
# The first steps for the image and for its mask.
SYNCHRONISERS = {
    "manual_seed": (seeding_pytorch, seeding_pytorch),
    "indirectly": (lambda image: seeding_pytorch(image), seeding_pytorch),
    "random.seed": (transforms.Lambda(seeding_python), seeding_python),
    "state": (ONE_STATE.save, ONE_STATE.restore),
}


def turning():
    turns = [transforms.RandomRotation((angle, angle), expand=True) for angle in (0, 90, 180, 270)]
    return transforms.Compose([transforms.RandomChoice(turns), transforms.PILToTensor()])


@pytest.mark.parametrize("name", SYNCHRONISERS)
@pytest.mark.filterwarnings("error::headrace.errors.HeadraceWarning")
def test_a_step_may_set_the_generator_for_the_later_ones(root, name):
    for_image, for_mask = SYNCHRONISERS[name]
    steps = (
        [transforms.RandomCrop(9), transforms.PILToTensor()]
        if name != "random.seed"
        else [turning()]
    )

    def make(transform, image, index):
        mask = Image.open(dataset.paths[index]).convert("RGB")
        return transform(image), transforms.Compose([for_mask, *steps])(mask)

    dataset = Objects(root, transforms.Compose([for_image, *steps]), make)
    with pytest.warns(HeadraceWarning, match="sets the state of a random generator"):
        images, masks = unzip(DataLoader(dataset))
    assert_same(images, masks)


@pytest.mark.filterwarnings("error::headrace.errors.HeadraceWarning")
def test_pythons_seed_counts_only_for_steps_that_draw_from_it(root):
    def make(transform, image, index):
        random.seed(index)
        first = transform(image)
        random.seed(index)
        return first, transform(image)

    with pytest.warns(HeadraceWarning, match="sets the state of a random generator"):
        assert_like_pytorch(Objects(root, turning(), make), 3, collate_fn=unzip)
    assert_compiled_like_pytorch(Objects(root, transforms.PILToTensor(), make))
