import wave

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.io import wavfile

from slim.errors import InputError
from slim.graph import Quantization
from slim.samples.load import Preprocessing, load_samples
from tests.builders.ports import feeds_of, port

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
CHANNELS_LAST = [port("x", [1, 6, 8, 3])]
RAW = Preprocessing("raw")


def saved(path, pixels=PIXELS, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **settings)
    return path


def only_feed(source, ports, preprocessing=None):
    (feed,) = feeds_of(load_samples(source, ports, preprocessing), ports[0].name)
    return feed


def test_imagenet_preset_is_the_central_crop_normalized(tmp_path):
    photo = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    fed = only_feed(
        saved(tmp_path / "a.png", photo), [port("x", ["n", 3, 224, 224])], Preprocessing("imagenet")
    )
    expected = (photo[16:240, 16:240] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(fed[0], expected.transpose(2, 0, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("preprocessing", "expected"),
    [
        (Preprocessing("unit"), PIXELS / 255),
        (Preprocessing("signed"), PIXELS / 127.5 - 1),
        (Preprocessing(mean=(0.5,), std=(0.5,)), PIXELS / 127.5 - 1),
        (Preprocessing(mean=(127,), std=(128,)), (PIXELS - 127.0) / 128),
        (Preprocessing(mean=(10, 20, 30), bgr=True), PIXELS[..., ::-1] - [10, 20, 30]),
    ],
)
def test_scaling(tmp_path, preprocessing, expected):
    fed = only_feed(saved(tmp_path / "a.png"), CHANNELS_LAST, preprocessing)
    np.testing.assert_allclose(fed[0], expected, atol=1e-5)


def test_scaling_is_never_guessed_but_for_a_byte_input(tmp_path):
    path = saved(tmp_path / "a.png")
    with pytest.raises(InputError, match="give --preset"):
        load_samples(path, CHANNELS_LAST)
    fed = only_feed(path, [port("x", [1, 6, 8, 3], "uint8", quantization=Quantization((1 / 128,), (128,)))])
    np.testing.assert_array_equal(fed[0], PIXELS, strict=True)


def test_grey_alpha_deep_and_turned_images(tmp_path):
    grey, exif = PIXELS[..., 0], Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # the viewer turns it clockwise
    cases = [
        (saved(tmp_path / "grey.png", grey), np.dstack([grey] * 3)),
        (saved(tmp_path / "deep.png", grey.astype(np.uint16) * 257), np.dstack([grey] * 3)),
        (saved(tmp_path / "alpha.png", np.dstack([PIXELS, grey])), PIXELS),
        (saved(tmp_path / "turned.png", np.rot90(PIXELS), exif=exif), PIXELS),
    ]
    for path, expected in cases:
        np.testing.assert_array_equal(only_feed(path, [port("x", [1, None, None, 3])], RAW)[0], expected)


@pytest.mark.parametrize("dims", [(1, 1, 5, 7), (1, 5, 7, 1), (1, 5, 7), (5, 7, 3), (3, 5, 7)])
def test_size_and_layout_come_from_the_model(tmp_path, dims):
    path = saved(tmp_path / "a.png", np.full((20, 30, 3), 77, np.uint8))
    np.testing.assert_array_equal(only_feed(path, [port("x", dims)], RAW), np.full(dims, 77))


@pytest.mark.parametrize(("classes", "labels"), [(("cat", "dog"), [1, 1, 2]), (("10", "9"), [11, 11, 10])])
def test_subfolders_are_classes_and_strays_are_skipped(tmp_path, classes, labels):
    for name in (f"{classes[0]}/a.JPG", f"{classes[0]}/b.Jpeg", f"{classes[1]}/c.png"):
        saved(tmp_path / name)
    for stray in (
        "README.txt",
        "labels.csv",
        ".DS_Store",
        f"{classes[0]}/._a.JPG",
        f"{classes[1]}/Thumbs.db",
    ):
        (tmp_path / stray).write_text("stray")
    samples = load_samples(tmp_path, CHANNELS_LAST, Preprocessing("raw", label_offset=1))
    assert samples.labels.tolist() == labels
    assert len(feeds_of(samples, "x")) == 3


def test_a_damaged_image_is_named(tmp_path):
    saved(tmp_path / "a.png")
    (tmp_path / "b.jpg").write_text("<html>")
    with pytest.raises(InputError, match=r"b\.jpg"):
        load_samples(tmp_path, CHANNELS_LAST, RAW)


@pytest.mark.parametrize(
    "stored",
    [
        np.array([128, 192, 64], np.uint8),
        np.array([0, 2**14, -(2**14)], np.int16),
        np.array([0, 2**30, -(2**30)], np.int32),
        np.array([[0, 0], [1, 0], [-0.5, -0.5]], np.float32),
    ],
)
def test_wav_becomes_a_mono_waveform_with_its_rate(tmp_path, stored):
    wavfile.write(tmp_path / "a.wav", 8000, stored)
    samples = load_samples(tmp_path, [port("audio", [1, 4]), port("sr", [], "int64")])
    assert feeds_of(samples, "audio")[0].tolist() == [[0, 0.5, -0.5, 0]]
    assert feeds_of(samples, "sr") == [8000]
    assert only_feed(tmp_path, [port("pcm", [None], "int16")]).tolist() == [0, 2**14, -(2**14)]


def test_a_model_that_decodes_wav_gets_every_byte(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(100))
    fed = only_feed(tmp_path, [port("wav", [], "string")])
    assert (fed.shape, fed.item()) == ((), (tmp_path / "a.wav").read_bytes())


def test_audio_that_the_model_cannot_take_is_refused(tmp_path):
    wavfile.write(tmp_path / "a.wav", 16000, np.zeros(16000, np.int16))
    for dims in ([1, 49, 10, 1], [1, 1960]):
        with pytest.raises(InputError, match="compute its features"):
            load_samples(tmp_path, [port("x", dims)])
    wavfile.write(tmp_path / "b.wav", 8000, np.zeros(16000, np.int16))
    with pytest.raises(InputError, match="at 8000 Hz"):
        load_samples(tmp_path, [port("x", [1, None])])
