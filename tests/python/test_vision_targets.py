"""Masks, boxes and keypoints, and the sources that have them."""

import io
import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ringfeed
from PIL import Image, ImageOps
from pycocotools import mask as coco_masks
from remote_runs import command
from vision import BOXES, SIZE, draws, ids, photo, write_sample

EVERYTHING = (
    "one_of(rotate(40, expand=true), affine(20, 0.1, [0.8, 1.2], 10), zoom_out), flip, "
    "vertical_flip, random_size_crop(30, 70), scale_jitter(80, [0.7, 1.5], nearest), "
    "pad_to(70), random_crop(64, padding=3), blur(p=0)"
)


def exif_of(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def pair(tmp_path, mask, name="a.png", image=None, **saving):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir(exist_ok=True)
    (image or photo()).save(tmp_path / "images/a.png", exif=getattr(image, "exif", b""))
    mask.save(tmp_path / "masks" / name, **saving)
    return {"image": tmp_path / "images", "mask": tmp_path / "masks"}


def test_a_mask_goes_wherever_its_image_does(tmp_path):
    """The image is its own mask, with a fill that tells padding apart."""
    values = ids(most=200) + 1
    options = write_sample(tmp_path, Image.fromarray(values.astype("u1")), values)
    for sample in draws(tmp_path / "rows.jsonl", 200, image=EVERYTHING, **options):
        np.testing.assert_array_equal(
            np.where(sample["mask"] == 255, 0, sample["mask"]), sample["image"][0]
        )


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.bmp", "a.tiff"])
def test_a_palettes_ids_are_kept(tmp_path, name):
    mask = Image.fromarray(ids(most=4).astype("u1"), "P")
    mask.putpalette([200, 200, 200, 0, 0, 0, 128, 0, 0, 0, 128, 9])
    (sample,) = draws(pair(tmp_path, mask, name), 1, image="pad(1)", masks="mask")
    assert sample.keys() == {"image", "mask", "__index__"}
    np.testing.assert_array_equal(sample["mask"], np.pad(ids(most=4), 1, constant_values=255))


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.npy"])
def test_16_bit_values_are_kept(tmp_path, name):
    values = ids(most=65536).astype(np.uint16)
    source = pair(tmp_path, Image.fromarray(values), "a.tiff" if name == "a.tiff" else "a.png")
    if name == "a.npy":
        np.save(tmp_path / name, values[None].astype(np.int32))
        source["mask"] = tmp_path / name
    (sample,) = draws(source, 1, image="resize([120, 166]), flip(1), pad(1)", masks="mask")
    expected = values.repeat(2, 0).repeat(2, 1)[:, ::-1]
    np.testing.assert_array_equal(sample["mask"], np.pad(expected, 1, constant_values=255))
    with pytest.raises(ValueError, match=r"masks_as\(uint8\) cannot hold"):
        draws(source, 1, image="masks_as(uint8)", masks="mask")


def test_a_mask_of_colours_or_of_another_size_is_an_error(tmp_path):
    grey = Image.fromarray(ids().astype("u1"))
    (sample,) = draws(pair(tmp_path, grey.convert("RGB")), 1, image="masks_as(uint8)", masks="mask")
    np.testing.assert_array_equal(sample["mask"], ids().astype("u1"), strict=True)
    with pytest.raises(ValueError, match="mask: it has colours"):
        draws(pair(tmp_path, photo()), 1, image="flip", masks="mask")
    with pytest.raises(ringfeed.DataError, match="the mask is 9x9, but the image is 83x60"):
        draws(pair(tmp_path, grey.resize((9, 9))), 1, image="resize([8, 8])", masks="mask")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_targets_are_turned_upright_with_their_image(tmp_path, orientation):
    marks = np.zeros(SIZE[::-1], np.uint8)
    marks[4:25, 5:30] = 1
    options = write_sample(tmp_path, mask=marks, boxes=BOXES[:1], point=[[5.5, 4.5]])
    marks[4, 5] = 9
    Image.fromarray(marks).save(tmp_path / "image.png", exif=exif_of(orientation))
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "image.png")))
    ys, xs = upright.nonzero()
    (sample,) = draws(tmp_path / "rows.jsonl", 1, image="decode", keypoints="point", **options)
    np.testing.assert_array_equal(sample["mask"], upright > 0)
    assert sample["boxes"].tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]
    assert sample["point"].tolist() == [[[*(np.argwhere(upright == 9)[0, ::-1] + 0.5), 1]]]

    Image.fromarray(upright).save(tmp_path / "mask.png")
    ops = "decode" if orientation > 4 else "upright_targets"
    np.testing.assert_array_equal(
        draws(tmp_path / "rows.jsonl", 1, image=ops, **options)[0]["mask"], upright
    )


def test_keypoints_follow_the_map_and_swap_in_a_mirror(tmp_path):
    points = np.random.default_rng(0).uniform(0, 60, (4, 3, 3))
    points[..., 2] = [2, 1, 0]
    options = write_sample(tmp_path, points=points.tolist())
    options |= {"keypoints": "points", "flip_keypoints": [1, 0, 2]}
    ops = "random_resized_crop(50), flip, keep_affine"
    for sample in draws(tmp_path / "rows.jsonl", 100, image=ops, **options):
        matrix, own = sample["image.affine"], points[sample["labels"]]
        own = own[:, [1, 0, 2]] if matrix[0, 0] < 0 else own
        moved = np.concatenate([own[..., :2] @ matrix[:, :2].T + matrix[:, 2], own[..., 2:]], -1)
        is_seen = (np.abs(moved[..., :2] - 25) <= 25).all(-1) & (own[..., 2] > 0)
        np.testing.assert_allclose(sample["points"], moved * is_seen[..., None], atol=1e-3)


@pytest.mark.parametrize(
    ("ops", "words"),
    [
        ("pad(4, padding_mode=reflect)", "pad cannot carry boxes"),
        ("views(2), center_crop(8)", "views cannot carry"),
        ("center_crop(8), mixup", "mixup cannot carry"),
    ],
)
def test_an_op_that_cannot_carry_them_is_refused_at_open(tmp_path, ops, words):
    with pytest.raises(ValueError, match=words):
        ringfeed.Loader(tmp_path / "rows.jsonl", image=ops, **write_sample(tmp_path))


def random_annotation(rng, image, number):
    size = image["width"], image["height"]
    polygons = [
        (rng.uniform(-0.1, 1.1, (rng.integers(3, 9), 2)) * size).round(2).flatten().tolist()
        for _ in range(rng.integers(1, 4))
    ]
    runs = coco_masks.merge(coco_masks.frPyObjects(polygons, *size[::-1]))
    pixels = coco_masks.decode(runs)
    edges = np.flatnonzero(np.diff(np.r_[0, pixels.flatten("F")]))
    shapes = [
        polygons,
        {"size": runs["size"], "counts": runs["counts"].decode()},
        {"counts": np.diff(np.r_[0, edges, pixels.size]).tolist(), "size": runs["size"]},
    ]
    return pixels, {
        "segmentation": shapes[number % 4 % 3],
        "iscrowd": int(number % 8 == 2),
        "image_id": image["id"],
        "bbox": coco_masks.toBbox(runs).tolist(),
        "category_id": [1, 3, 90][number % 3],
        "keypoints": [3, 4, 2, 9, 9, 1, 0, 0, 0],
    }


@pytest.fixture
def coco(tmp_path):
    """Its file, and for each image the objects that have an area, with their pixels."""
    rng, images, annotations, objects = np.random.default_rng(0), [], [], []
    (tmp_path / "images").mkdir()
    for number, count in enumerate([3, 0, 1, 30, 9, 5, 12, 2]):
        width, height = rng.integers(20, 90, 2).tolist()
        photo(width, height, number).save(tmp_path / f"images/{number}é.png")
        images.append(
            {"file_name": f"{number}é.png", "height": height, "width": width, "id": 99 - number}
        )
        made = [random_annotation(rng, images[-1], it) for it in range(count)]
        objects.append([it for it in made if it[0].any()])
        annotations.append([it for _, it in objects[-1]])
    categories = [{"id": 1, "name": "person", "keypoints": ["left_eye", "right_eye", "nose"]}]
    categories += [{"id": 90, "name": "toothbrush"}, {"id": 3, "name": "car"}]
    mixed = [own[at] for at in range(30) for own in annotations if at < len(own)]
    whole = {"info": {"a": [1]}, "annotations": mixed, "images": images, "categories": categories}
    (tmp_path / "instances.json").write_text(json.dumps(whole))
    return tmp_path / "instances.json", objects


def corners(annotations):
    boxes = np.array([it["bbox"] for it in annotations], np.float32).reshape(-1, 4)
    return np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]


@pytest.mark.parametrize("has_crowds", [False, True])
def test_coco_equals_pycocotools(coco, tmp_path, has_crowds):
    fields = "image,boxes,labels,image_id,masks,class_mask" + ",iscrowd" * has_crowds
    dataset = ringfeed.Dataset(coco[0], root=tmp_path / "images", image="decode", fields=fields)
    assert [dataset.classes[it] for it in (1, 2, 3, 90)] == ["person", "", "car", "toothbrush"]
    for number, objects in enumerate(coco[1]):
        sample, kept = dataset[number], [it for it in objects if has_crowds or not it[1]["iscrowd"]]
        size = sample["image"].shape[1:]
        assert sample["image_id"] == 99 - number
        assert sample["labels"].tolist() == [it["category_id"] for _, it in kept]
        np.testing.assert_array_equal(sample["boxes"], corners([it for _, it in kept]))
        np.testing.assert_array_equal(
            sample["masks"], np.reshape([it for it, _ in kept], (-1, *size))
        )
        layers = np.reshape([it * int(own["category_id"]) for it, own in objects], (-1, *size))
        expected = np.where((layers > 0).sum(0) > 1, 255, layers.sum(0))
        np.testing.assert_array_equal(sample["class_mask"], expected)
        if has_crowds:
            assert sample["iscrowd"].tolist() == [it["iscrowd"] for _, it in kept]


def test_cocos_objects_stay_together_through_the_ops(coco, tmp_path):
    options = {"root": tmp_path / "images", "masks": "masks", "keypoints": "keypoints"}
    ops = "random_size_crop(8, 60), flip(1), pad_batch, keep_crop"
    with ringfeed.Loader(coco[0], 3, image=ops, output="torch", **options) as loader:
        batches = [batch for _ in range(5) for batch in loader]
    for batch in batches:
        for row, number in enumerate(batch["__index__"]):
            x, y, width, height = batch["image.crop"][row, :4].int().tolist()
            objects = [it for it in coco[1][number] if not it[1]["iscrowd"]]
            boxes = (corners([it for _, it in objects]) - [x, y, x, y]).clip(0, [width, height] * 2)
            kept = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1))
            flipped = np.abs([width, 0, width, 0] - boxes[kept][:, [2, 1, 0, 3]])
            np.testing.assert_allclose(batch["boxes"][row], flipped, atol=1e-4)
            assert batch["labels"][row].tolist() == [objects[it][1]["category_id"] for it in kept]
            masks = [objects[it][0][y : y + height, x : x + width][:, ::-1] for it in kept]
            np.testing.assert_array_equal(
                batch["masks"][row], np.reshape(masks, (-1, height, width))
            )
            assert batch["keypoints"][row].shape == (len(kept), 3, 3)
            assert set(batch["keypoints"][row][:, 0, 2].tolist()) <= {0, 1}


def test_coco_as_people_save_it(coco, tmp_path):
    def dump():
        return command(
            "dump", coco[0], "--root", tmp_path / "images", "--image", "decode", "--masks", "masks"
        )

    clean, whole = dump(), json.loads(coco[0].read_text())
    for image in whole["images"]:
        image |= {"id": str(image["id"]), "file_name": ".\\" + image["file_name"]}
    for encoding in ("utf-8-sig", "utf-16"):
        text = json.dumps(whole, indent=2, sort_keys=True, ensure_ascii=False)
        coco[0].write_text(text, encoding, newline="\r\n")
        assert dump() == clean


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda it: it["annotations"][2].pop("bbox"), "annotations: element 2: it has no bbox"),
        (lambda it: it["annotations"][1].update(bbox=[1, 2]), "bbox: it isn't x, y, width"),
        (lambda it: it["annotations"][1].update(image_id=7), "an image that isn't listed"),
        (lambda it: it["images"][1].update(id=99), "two of its images have the id 99"),
        (lambda it: it["images"][0].update(width=7), "its annotations are for 7x"),
        (lambda it: it["images"][0].update(file_name="no.png"), "no.png: No such file"),
        (
            lambda it: it["annotations"][0].update(segmentation={"size": [1, 1], "counts": [1]}),
            "runs don't fill",
        ),
        (
            lambda it: [each.pop("segmentation") for each in it["annotations"]],
            "no annotation has a segm",
        ),
    ],
)
def test_damaged_coco_is_explained(coco, tmp_path, change, words):
    whole = json.loads(coco[0].read_text())
    change(whole)
    coco[0].write_text(json.dumps(whole))
    with pytest.raises((ValueError, OSError), match=words):
        draws(coco[0], 1, root=tmp_path / "images", image="decode", masks="masks")


def test_coco_refuses_only_what_is_asked_for_and_cannot_be_done(coco, tmp_path):
    whole, options = json.loads(coco[0].read_text()), {"root": tmp_path / "images"}
    whole["annotations"][0]["segmentation"] = [[1, 2, 3]]
    whole["annotations"][0]["bbox"] = [12, 9, -10, -5]
    whole["annotations"][1]["category_id"] = 0
    whole["categories"][1]["keypoints"] = ["nose", "left_ear", "right_ear"]
    coco[0].write_text(json.dumps(whole))
    dataset = ringfeed.Dataset(coco[0], image="decode", fields="image,boxes,iscrowd", **options)
    assert dataset[0]["boxes"][0].tolist() == [2, 4, 12, 9]
    with pytest.raises(ValueError, match="category is 0"):
        ringfeed.Dataset(coco[0], image="decode", masks="class_mask", **options)[2]
    with pytest.raises(ringfeed.DataError, match="segmentation is neither"):
        draws(coco[0], 1, image="decode", masks="masks", **options)
    with pytest.raises(ValueError, match="different keypoints"):
        draws(coco[0], 1, image="flip(1)", keypoints="keypoints", **options)


@pytest.mark.parametrize(("more", "shape"), [("", (64, 16)), (", ignore_orientation", (16, 64))])
def test_an_aspect_bucket_goes_by_the_image_as_it_is_decoded(tmp_path, more, shape):
    photo(90, 30).save(tmp_path / "a.jpg", exif=exif_of(6))
    whole = {"images": [{"id": 1, "file_name": "a.jpg", "width": 90, "height": 30}]}
    whole["annotations"] = [{"image_id": 1, "category_id": 1, "bbox": [40, 10, 9, 9]}]
    (tmp_path / "a.json").write_text(json.dumps(whole))
    options = {"aspect_buckets": 32, "aspect_step": 8, "image": "bucket_crop" + more}
    with ringfeed.Loader(tmp_path / "a.json", 1, **options) as loader:
        assert next(iter(loader))["image"].shape[2:] == shape


def test_boxes_in_json_text_are_never_left_behind_unasked(tmp_path):
    photo().save(tmp_path / "a.png")
    row = {"file_name": "a.png", "objects": {"bbox": [[1, 2, 3, 4]], "category": [0]}}
    (tmp_path / "metadata.jsonl").write_text(json.dumps(row) + "\n")
    with pytest.raises(ValueError, match="objects is JSON text"):
        ringfeed.Loader(tmp_path, image="resize(8)")
    assert "objects" in draws(tmp_path, 1, image="resize(8)", boxes="none")[0]


def test_coco_with_no_root_or_cut_short(coco):
    with pytest.raises(FileNotFoundError, match="set root"):
        ringfeed.Dataset(coco[0])
    coco[0].write_text(coco[0].read_text()[:-30])
    with pytest.raises(ringfeed.DataError, match="truncated"):
        ringfeed.Dataset(coco[0], format="coco")


@pytest.mark.parametrize("layout", ["{kind}/train", "train/{kind}"])
def test_yolo(tmp_path, layout):
    images, labels = (tmp_path / layout.format(kind=it) for it in ("images", "labels"))
    for folder in (images, labels):
        folder.mkdir(parents=True)
    for name in ("a.1.png", "b.png", "c.png"):
        photo(60, 100).save(images / name, exif=exif_of(6))
    (labels / "a.1.txt").write_text("\ufeff3 0.5 0.5 0.2 1.0\r\n\r\n0\t0.95 0.1 0.2 .1")
    (labels / "b.txt").write_text("")

    def read(source=tmp_path, **options):
        dataset = ringfeed.Dataset(source, format="yolo", image="flip(1)", **options)
        return [(it["labels"].tolist(), it["boxes"].round(3).tolist()) for it in dataset]

    expected = [([3, 0], [[40, 0, 60, 60], [0, 3, 15, 9]]), ([], []), ([], [])]
    assert read(split="train") == read(images) == expected
    (labels / "c.txt").write_text("1 0.5 0.5 1 1\n")
    assert read(images)[2] == ([1], [[0, 0, 100, 60]])
    (labels / "c.txt").rename(labels / "c.TXT")
    assert read(images)[2] == ([1], [[0, 0, 100, 60]])
    (labels / "c.TXT").rename(labels / "C.txt")
    with pytest.raises(ValueError, match="differs only in case"):
        read(images)
    for text, words in [
        ("0 10 10 5 5", "line 2: 10 isn't a share"),
        ("0" + " 0.1" * 6, "7 numbers"),
    ]:
        (labels / "c.txt").write_text(f"\n{text}")
        with pytest.raises(ringfeed.DataError, match=words):
            read(images)


def encoded(image):
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def test_hugging_faces_objects(tmp_path):
    objects = [
        {"id": [7, 8], "bbox": [[0.0, 0, 9, 9], [30, 20, 10, 5]], "category": [1, 2]},
        {"id": [], "bbox": [], "category": []},
    ]
    table = pa.table({"image": [encoded(photo())] * 2, "objects": objects, "width": [83, 83]})
    pq.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="objects.bbox could be corners.*set box_format"):
        ringfeed.Loader(tmp_path / "a.parquet", image="center_crop(40)")
    ops = "center_crop(40), boxes_as(relative_cxcywh)"
    (batch,) = ringfeed.Loader(tmp_path / "a.parquet", 2, image=ops, box_format="xywh")
    np.testing.assert_allclose(batch["objects.bbox"][0] * 40, [[13, 12.5, 10, 5]])
    assert batch["objects.bbox"][1].shape == (0, 4)
    assert [it.tolist() for it in batch["objects.id"]] == [[8], []]
    assert [it.tolist() for it in batch["objects.category"]] == [[2], []]


def test_recordios_detection_labels(tmp_path):
    label = [2, 5, 4, 0, 0, 0.1, 0.1, 6, 0.25, 0.5, 0.75, 1]
    record = struct.pack(f"<IfQQ{len(label)}f", len(label), 0, 0, 0, *label) + encoded(
        photo(80, 60)
    )
    framed = struct.pack("<II", 0xCED7230A, len(record)) + record + bytes(-len(record) % 4)
    (tmp_path / "a.rec").write_bytes(framed * 3)
    (sample,) = draws(tmp_path / "a.rec", 1, image="center_crop(40)", boxes="boxes")
    assert (sample["boxes"].tolist(), sample["box_classes"].tolist()) == ([[0, 20, 40, 40]], [6])


def shapes_of(sample):
    return [sample[it].shape for it in ("image", "mask", "boxes")]


def test_a_transform_gets_them_in_their_shapes(tmp_path):
    options = {"transform": shapes_of, "collate_fn": list, **write_sample(tmp_path)}
    (batch,) = ringfeed.Loader(tmp_path / "rows.jsonl", image="resize(30)", **options)
    assert batch == [[(3, 30, 41), (30, 41), (4, 4)]]


def test_peek_draws_boxes_and_masks(tmp_path):
    mask = np.zeros((120, 100))
    mask[90:] = 2
    options = write_sample(tmp_path, Image.new("RGB", (100, 120)), mask, BOXES[:1], at=[[80, 60]])
    flags = [f"--{name.replace('_', '-')}={it}" for name, it in options.items()]
    command(
        "peek",
        tmp_path / "rows.jsonl",
        *flags,
        "--keypoints=at",
        "--image=boxes_as(relative_xywh)",
        "-o",
        tmp_path / "a.png",
    )
    sheet = np.asarray(Image.open(tmp_path / "a.png"))[4:, 4:]
    assert sheet[4, 10].tolist() == sheet[10, 29].tolist() == sheet[60, 80].tolist() == [255, 0, 0]
    assert sheet[10, 10].tolist() == [0, 0, 0]
    assert sheet[100, 50].tolist() == [0, 127, 0]
