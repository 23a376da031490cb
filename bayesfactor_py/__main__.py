"""`python -m bayesfactor_py` runs the example of Rouder et al. (2017)."""

from bayesfactor_py import anovaBF, datasets

if __name__ == "__main__":
    data = datasets.load("less_than_five")
    bf = anovaBF("rt ~ a*d*p + s", data, whichRandom="s", whichModels="withmain")
    print(bf.sort(decreasing=True))
    print(bf.inclusion())
