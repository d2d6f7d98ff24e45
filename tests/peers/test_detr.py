"""Pretrained DETR on ringfeed's padded batches, and on those of its own processor."""

import os
from pathlib import Path

import pytest
import ringfeed
import torch
from PIL import Image
from transformers import DetrForObjectDetection, DetrImageProcessor

MODEL = "facebook/detr-resnet-50"
OPS = "resize(800, max_size=1333), normalize(imagenet), pad_batch(mask=true)"
SURE = 0.9


@pytest.mark.skipif(not os.environ.get("CORPUS"), reason="it needs the photos beside CORPUS")
@torch.no_grad()
def test_detr_finds_the_same_objects():
    paths = sorted(Path(os.environ["CORPUS"], "../photos").rglob("*.[jJ][pP]*[gG]"))[100::6]
    processor = DetrImageProcessor.from_pretrained(MODEL)
    model = DetrForObjectDetection.from_pretrained(MODEL, use_pretrained_backbone=False)
    found = 0
    with ringfeed.Loader(paths, 2, image=OPS, output="torch") as loader:
        for batch in loader:
            images = [Image.open(paths[it]).convert("RGB") for it in batch["__index__"]]
            theirs = model(**processor(images, return_tensors="pt"))
            ours = model(batch["image"], batch["image.mask"])
            our_chances, chances = (it.logits.softmax(-1)[..., :-1] for it in (ours, theirs))
            sure = torch.maximum(our_chances, chances).amax(-1) > SURE
            torch.testing.assert_close(our_chances[sure], chances[sure], atol=0.03, rtol=0)
            boxes = ours.pred_boxes[sure], theirs.pred_boxes[sure]
            torch.testing.assert_close(*boxes, atol=0.01, rtol=0)
            found += int(sure.sum())
    print(found, "objects")
    assert found >= len(paths) / 2
