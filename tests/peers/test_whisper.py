"""whisper-tiny hears the same in ringfeed's features as in those of transformers."""

import difflib
import subprocess

import numpy as np
import ringfeed
import soundfile
import torch
import transformers

MODEL = "openai/whisper-tiny"
SENTENCES = [
    "The weather is very nice today.",
    "Please open the window and close the door.",
    "She bought three apples at the market on Monday.",
    "We will meet again at the station tomorrow morning.",
    "Thank you very much for your help.",
    "The computer is reading a long list of numbers.",
]


def test_synthesised_speech_is_transcribed_the_same(tmp_path):
    paths = [tmp_path / f"{number}.flac" for number in range(len(SENTENCES))]
    for path, sentence in zip(paths, SENTENCES, strict=True):
        said = subprocess.check_output(
            ["espeak-ng", "--stdout", "-v", "en-us", "-s", "140", sentence]
        )
        subprocess.run(
            ["ffmpeg", "-v", "error", "-i", "-", "-ar", "16000", path], input=said, check=True
        )
    processor = transformers.WhisperProcessor.from_pretrained(MODEL)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)
    waves = [soundfile.read(it)[0] for it in paths]
    theirs = processor.feature_extractor(waves, sampling_rate=16000)["input_features"]
    (batch,) = ringfeed.Loader(tmp_path, len(paths), audio="log_mel(whisper)")

    def transcribe(features):
        tokens = model.generate(torch.tensor(np.array(features)), language="en", task="transcribe")
        return [it.strip() for it in processor.batch_decode(tokens, skip_special_tokens=True)]

    heard = transcribe(batch["audio"])
    print(np.abs(batch["audio"] - theirs).max(), heard)
    assert np.abs(batch["audio"] - theirs).max() < 1e-3
    assert heard == transcribe(theirs)
    assert difflib.SequenceMatcher(None, " ".join(heard), " ".join(SENTENCES), False).ratio() > 0.8
