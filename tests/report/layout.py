"""What a reader sees of a page, measured in the browser."""

from itertools import combinations

NARROW = 390


def boxes(locator):
    return locator.evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")


def overlapping(locator):
    """The pairs of these elements that cover some of each other."""
    return [
        (one, other)
        for one, other in combinations(boxes(locator), 2)
        if min(one["right"], other["right"]) > max(one["left"], other["left"])
        and min(one["bottom"], other["bottom"]) > max(one["top"], other["top"])
    ]


def cut_off(locator, width):
    """Those that are not shown, or not wholly within the screen's width."""
    return [box for box in boxes(locator) if not 0 <= box["left"] < box["right"] <= width]


def titles_before(locator):
    """The words that the style sheet puts in front of each."""
    found = locator.evaluate_all("all => all.map(each => getComputedStyle(each, '::before').content)")
    return [words[1:-1].replace('\\"', '"').strip() for words in found]
