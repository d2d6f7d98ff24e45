from pathlib import Path

import numpy as np
from binding import assert_reads
from torchvision.datasets import ImageFolder

CLASSES = ["10", "2", "Z", "a", "a b", "a-b", "a_b", "é", "猫"]
FOLDERS = ["", "x", "x y", "x-y", "x/y", "x.y", "x/y/z", "X"]
FILES = ["10.jpg", "2.JPEG", "B.png", "a.b.webp", "x.bmp", "z.TIFF", "é.ppm", "notes.txt", "c.psd"]


def test_classes_and_files_come_in_image_folder_order(tmp_path, rng, fake_jpeg):
    root = tmp_path / "train"
    for name in CLASSES:
        for folder in rng.choice(FOLDERS, 6, replace=False):
            (root / name / folder).mkdir(parents=True, exist_ok=True)
            for file in rng.choice(FILES, 5, replace=False):
                (root / name / folder / file).write_bytes(fake_jpeg())
    (root / "linked").symlink_to("a")
    (root / "2" / "linked").symlink_to("../Z")
    (root / "preview.jpg").write_bytes(fake_jpeg())
    dataset = ImageFolder(root, loader=lambda path: Path(path).read_bytes())
    assert_reads(root, [{"image": image, "label": np.int64(label)} for image, label in dataset])
