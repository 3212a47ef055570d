"""The record of a modality, and their registry."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from sod_jax.data.augmentation import AugmentationContext
from sod_jax.data.resampling import crop_and_resize
from sod_jax.errors import SodError
from sod_jax.io import images
from sod_jax.io.array_files import read_array

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from sod_jax.data.dataset import Dataset, Record
    from sod_jax.data.preprocess import Preprocessing

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


class Role(NamedTuple):
    """One type of file in a dataset.

    Attributes:
        option: The key of the `::key=DIRECTORY` setting that names its directory.
        directory_words: The lower-case words that give a directory this role.
        stem_words: Those that give it to a file, as in `a_GT.png` and `depth_0000.png`.
        accepts_arrays: Whether it is also read from `.npy` and `.mat` files.
    """

    option: str
    directory_words: Collection[str]
    stem_words: Collection[str]
    accepts_arrays: bool = False


class Field(NamedTuple):
    """One array of a batch. It has either `decode` or `precompute`.

    Attributes:
        roles: The roles that can supply it. Any one of them is sufficient.
        description: What messages call those files.
        dtype: The array's type.
        channel_count: The size of its last axis.
        decode: Returns a record's uint8 array, at any size.
        precompute: Returns the arrays of a whole dataset at the input size, memory-mapped from the cache.
        augment: Changes the values of the cropped array.
    """

    roles: tuple[str, ...]
    description: str
    dtype: type[np.generic]
    channel_count: int
    decode: Callable[[Record, Preprocessing], np.ndarray] | None = None
    precompute: Callable[[Dataset, Preprocessing], np.ndarray] | None = None
    augment: Callable[[np.ndarray, AugmentationContext], np.ndarray] | None = None


class InputReader(NamedTuple):
    """The `source` that a prediction's arguments give for one input, and a function that reads such a source."""

    source: Any
    read: Callable[[images.Source], Any]


class Modality:
    """An input that is aligned with the image. Subclass it, usually with `encode` alone, for `register_modality`.

    Attributes:
        name: Its name in a network's `inputs`, in `predict`'s arguments and in `::NAME=DIRECTORY`.
        directory_words: The words, besides `name`, that give a dataset's directory this modality.
        encodings: The values of `config.NAME_input`, a key that exists if there are several. The first is the default.
        mean: The channel means that are subtracted from its input. None selects those of the training set.
        std: The channel deviations that its input is divided by.
        augment_options: Its keys of `config.augment`, with their defaults in 0..1.
        stream: The data stream on which `supervised` trains a network with this input.
    """

    name: str
    directory_words: ClassVar[tuple[str, ...]] = ()
    encodings: ClassVar[tuple[str, ...]] = ("plain",)
    mean: ClassVar[tuple[float, ...] | None] = (127.5, 127.5, 127.5)
    std: ClassVar[tuple[float, ...]] = IMAGENET_STD
    augment_options: ClassVar[Mapping[str, float]] = {}
    stream: ClassVar[str | None] = None
    setting_names: ClassVar[tuple[str, ...]] = ()  # Keys of `config.data`, and arguments of `predict`.

    def read(self, source: images.Source) -> np.ndarray:
        """Returns the values [H, W] or [H, W, C] of an image, `.npy` or `.mat` file, a PIL image or an array.

        A prepared dataset stores the result. By default it is the file's own numbers, in their own type.
        """
        return read_array(source)

    def encode(self, values: np.ndarray, encoding: str) -> np.ndarray:
        """Returns the network's input as uint8 [H, W] or [H, W, 3]. By default it scales the type's whole range.

        Args:
            values: The result of `read`. Types of more than 16 bits have become float32.
            encoding: One of `encodings`.
        """
        return images.scale_to_uint8(values[..., :3] if values.ndim == 3 else values)

    def augment(self, array: np.ndarray, context: AugmentationContext) -> np.ndarray:
        """Returns a training example's uint8 [size, size, 3] input, which is already cropped, with random changes.

        `context.rng` is a NumPy generator, and `context.options` holds the keys of `config.augment`.
        """
        return array

    # The members below are for generic code. Depth overrides them, as it has two roles and settings of its own.

    @property
    def roles(self) -> dict[str, Role]:
        words = (self.name, *map(str.lower, self.directory_words))
        return {self.name: Role(self.name, words, (self.name,), accepts_arrays=True)}

    @property
    def fields(self) -> dict[str, Field]:
        return {self.name: Field((self.name,), f"{self.name} files", np.uint8, 3, self._decode, augment=self.augment)}

    def get_config_defaults(self) -> dict[str, Any]:
        """Returns its nested config keys."""
        encoding = {f"{self.name}_input": self.encodings[0]} if self.encodings[1:] else {}
        return encoding | {"augment": dict(self.augment_options), "data": dict.fromkeys(self.setting_names, "")}

    def get_encoding(self, config: ConfigDict) -> str:
        return config.get(f"{self.name}_input", self.encodings[0])

    def set_encoding(self, config: ConfigDict, encoding: str) -> None:
        if self.encodings[1:]:
            config[f"{self.name}_input"] = encoding

    def validate_config(self, config: ConfigDict) -> None:
        """Rejects a combination of its keys' values."""

    def select_encoding(self, encoding: str, datasets: Collection[Dataset]) -> str:
        """Returns the encoding that a model gets from training on `datasets` with `encoding`."""
        return encoding

    def open_reader(self, arguments: Mapping[str, Any], encoding: str) -> InputReader:
        """Parses those of a prediction's arguments that are among its roles and settings, and are not None."""
        if self.name not in arguments:
            raise SodError(f"This model needs the input {self.name} (--{self.name}) for each image.")
        return InputReader(arguments[self.name], self.read_values)

    def read_values(self, source: images.Source) -> np.ndarray:
        """Returns the checked result of `read`, in a type that a prepared dataset stores exactly."""
        with images.wrap_decode_errors(source):
            values = np.asarray(self.read(source))
        if values.dtype.kind not in "biuf" or values.ndim not in (2, 3) or not values.size:
            raise SodError(
                f"{images.describe_source(source)} is not a {self.name} map: it holds {values.dtype} values of shape "
                f"{list(values.shape)}."
            )
        values = values[..., 0] if values.shape[2:] == (1,) else values
        return values if values.dtype.itemsize <= 2 else values.astype(np.float32)

    def make_input(self, values: Any, encoding: str, size: int, image_shape: tuple[int, ...]) -> np.ndarray:
        """Returns the uint8 [size, size, 3] input, from what its reader returned."""
        images.validate_orientation(values.shape, image_shape, f"The input {self.name}")
        return crop_and_resize(self._encode_channels(values, encoding), size)

    def make_preview(self, values: Any) -> np.ndarray:
        """Returns the uint8 image that figures show for what its reader returned."""
        return self._encode_channels(values, self.encodings[0])

    def summarize(self, values: Any) -> Any:
        """Returns what `report` needs to know about one input, without its arrays."""

    def report(self, summaries: Collection[Any], *, only_warnings: bool = False) -> None:
        """Logs how the inputs of a prediction were read."""

    def _decode(self, record: Record, preprocessing: Preprocessing) -> np.ndarray:
        return self._encode_channels(record.read(self.name), preprocessing.get_encoding(self.name))

    def _encode_channels(self, values: np.ndarray, encoding: str) -> np.ndarray:
        with images.wrap_decode_errors(f"The input {self.name}"):
            array = np.asarray(self.encode(values, encoding))
        if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,)):
            raise SodError(
                f"encode of the modality '{self.name}' returns {array.dtype}{list(array.shape)}. It must return uint8 "
                "[H, W] or [H, W, 3]."
            )
        return np.ascontiguousarray(array) if array.shape[2:] == (3,) else np.dstack([array] * 3)


MODALITIES: dict[str, Modality] = {}
# The names that a prepared dataset, a `DATA` argument or `predict` uses for something else.
RESERVED_NAMES = frozenset(
    {"name", "mask", "masks", "images", "split", "kind", "scale", "model", "size", "save", "out", "box", "point"}
)


def list_other_modalities() -> list[str]:
    """Returns the names of the modalities besides the image, in the order of their registration."""
    return [name for name in MODALITIES if name != "image"]


def register_modality[T: type[Modality]](name: str) -> Callable[[T], T]:
    """Returns a class decorator that makes a `Modality` an input of networks, in every command.

    Args:
        name: Lower-case letters, digits and underscores. Registering a name again replaces the earlier class.

    Raises:
        SodError: The name is invalid or built in, or the class is not a `Modality`.
    """
    built_in = [modality for modality in MODALITIES.values() if type(modality).__module__.startswith("sod_jax.")]
    used_names = {key for modality in built_in for key in (*modality.roles, *modality.fields, *modality.setting_names)}
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name in RESERVED_NAMES | used_names:
        raise SodError(f"name={name!r} is reserved, or is not lower-case letters, digits and underscores.")

    def register(modality_class: T) -> T:
        if not (isinstance(modality_class, type) and issubclass(modality_class, Modality)):
            raise SodError(f"register_modality takes a subclass of sod_jax.Modality, not {modality_class!r}.")
        MODALITIES[name] = modality = modality_class()
        modality.name = name
        return modality_class

    return register
