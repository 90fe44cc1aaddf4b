"""What operators do beyond a sample's edge."""

from headrace._primitives.strided import Border

# The names that warps and filters take. Windows have some others.
BORDERS = {
    "constant": Border.FILL,
    "clamp": Border.EDGE,
    "replicate": Border.EDGE,
    "reflect": Border.REFLECT,
    "reflect_1001": Border.REFLECT,
    "reflect_101": Border.REFLECT_101,
    "wrap": Border.WRAP,
}
