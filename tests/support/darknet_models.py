"""Small Darknet networks. A section is a dict whose `_` is its type."""


def section(type, **settings):
    return {"_": type, **settings}


def net(channels, height, width):
    return section("net", batch=64, height=height, width=width, channels=channels)


def as_text(sections):
    def spelled(key, value):
        items = value if isinstance(value, list) else [value]
        return f"\n[{value}]\n" if key == "_" else f"{key}={','.join(map(str, items))}\n"

    return "".join(spelled(*item) for each in sections for item in each.items()).encode()


ONE_NETWORK = [
    net(3, 8, 8),
    section("convolutional", filters=4, size=3, activation="relu"),
    section("maxpool", size=2, stride=2),
    section("connected", output=5, activation="linear"),
]

DETECTOR = [
    net(3, 16, 16),
    section("convolutional", batch_normalize=1, filters=12, size=3, stride=2, pad=1),
    section("convolutional", filters=12, size=1),
    section("convolutional", filters=12, size=1, share_index=-1),
    section("shortcut", **{"from": 0}),
    section("yolo", mask=[0, 1], anchors=[1, 2, 3, 4], classes=1),
    section("route", layers=-2, groups=2, group_id=1),
    section("maxpool", size=2, stride=2),
    section("upsample", stride=2),
    section("route", layers=[-1, 5]),
    section("yolo", mask=[0, 1], anchors=[1, 2, 3, 4], classes=1, num=2, jitter=0.3),
]
