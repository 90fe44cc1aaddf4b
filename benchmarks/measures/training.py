"""A model's training speed from each loader, as a share of its speed on a constant batch."""

import functools
import gc
import itertools
import statistics
import time

import torch
from peers.dali import DALI, best_setting

from measures.timing import TURNS_IN_REPEAT, Speed, in_turns, summarize_share

# By then the loaders have spent what they had prefetched during the others' turns.
_WARMING_STEPS = 5


def make_trainer(model, batch_size, device):
    """Gives a function that trains on some batches, and gives their `Speed`."""
    place = "cuda" if device == "gpu" else "cpu"
    torch.backends.cudnn.benchmark = True
    model = model.to(place, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    labels = torch.randint(1000, [batch_size], device=place)

    def train(batches, steps):
        start, cpu_start = time.perf_counter(), time.process_time()
        for batch in itertools.islice(batches, steps):
            images = batch.to(torch.bfloat16, memory_format=torch.channels_last)
            with torch.autocast(place, torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()
        elapsed = time.perf_counter() - start
        return Speed(steps * batch_size / elapsed, (time.process_time() - cpu_start) / elapsed)

    return train


def share_of_constant(model, job, threads, dali_knobs, steps, repeats):
    """Without `dali_knobs`, DALI is left out."""
    train = make_trainer(model, job.batch_size, job.device)
    constant = next(job.batches("headrace", {})).clone()

    def speed(batches):
        gc.collect()
        train(batches, _WARMING_STEPS)
        return train(batches, -(-steps // TURNS_IN_REPEAT))

    train(itertools.repeat(constant), 1)  # cuDNN chooses its kernels
    settings = {"headrace": {"num_threads": threads}}
    if dali_knobs:
        settings[DALI] = best_setting(dali_knobs, lambda each: speed(job.batches(DALI, each)).rate)
    loaders = {None: itertools.repeat(constant)}
    for package, setting in settings.items():
        loaders[package] = job.batches(package, setting)
        # A loader's pools grow during its first fifty batches, which a long job does not notice.
        train(loaders[package], min(steps, 60))
    measures = {package: functools.partial(speed, batches) for package, batches in loaders.items()}
    runs = in_turns(measures, TURNS_IN_REPEAT * repeats)
    rates = {package: [run.rate for run in runs[package]] for package in runs}
    cores = {package: statistics.median(run.cores for run in runs[package]) for package in runs}
    alone = rates.pop(None)
    results = {"constant": statistics.median(alone), "constant_cores": cores[None]}
    print(f"constant     {results['constant']:9,.0f} images/s, {cores[None]:.1f} cores")
    for package in rates:
        results[package] = summarize_share(package, rates[package], alone)
        results[package] |= {"cores": cores[package], "setting": settings[package]}
        print(f"{'':12} {cores[package]:9.1f} cores, with the training loop's")
    return results
