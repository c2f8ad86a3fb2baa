"""PyTorch's part of the probe. `capture/probe/libraries.py` says what each function is for."""

import gc
import io
import random
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from itertools import islice
from traceback import walk_stack
from typing import Any
from weakref import WeakKeyDictionary

DRAWS = ("rand", "randn", "randint", "randperm")

_MOST_LISTED = 8
_OPTIMIZER_FLAGS = ("fused", "foreach", "capturable")
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
_EVALUATED_BATCHES = 24  # more than a step accumulates, and a small evaluation stays whole
_RAISE_AT_A_WAIT = 2
_MOST_PARTS, _MOST_ITEMS = 2000, 20  # of a dataset, and of each list in it, which may hold all its samples
_OPEN_FILES = ("sqlite3.Connection", "h5py._hl.files.File", "h5py._hl.dataset.Dataset", "cv2.VideoCapture")
_UPLOADING = ("_to_copy", "copy_", "index", "index_put", "index_put_", "_index_put_impl_")  # as in uploaded_once.py
_LARGEST_CONSTANT = 1 << 24  # bytes, of a mask or a table that a graph keeps. More would slow the observed steps
_FIXED_BY_A_GRAPH = (bool, int, float, str, type(None))

_fetching: list[Any] = []  # the batches that are being made


def settings(torch: Any) -> dict[str, Callable[[], Any]]:
    return {name: partial(read, torch) for name, read in _SETTINGS.items()}


def _live(kind: type) -> list[Any]:
    objects = gc.get_objects()
    kinds = {each for each in set(map(type, objects)) if kind in each.__mro__}
    return [each for each in objects if type(each) in kinds][:_MOST_LISTED] if kinds else []


def _data_loaders(torch: Any) -> list[dict[str, Any]]:
    names = ("num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "batch_size")
    # One that is being read is known by its iterator, which may have outlived it.
    iterators = _live(torch.utils.data.dataloader._BaseDataLoaderIter)
    active = [
        {name: getattr(each, f"_{name}", None) for name in names[:-1]}
        | {"batch_size": getattr(each._index_sampler, "batch_size", None), "batches": _length(each._index_sampler)}
        for each in iterators
    ]
    return active or [{name: getattr(each, name) for name in names} for each in _live(torch.utils.data.DataLoader)]


def _length(sampler: Any) -> int | None:
    try:
        return len(sampler)
    except Exception:  # that of a stream has none, and a user's own may raise anything
        return None


def _optimizers(torch: Any) -> list[dict[str, Any]]:
    facts = {  # a wrapper, such as Lightning's, shares the defaults of the optimizer inside it
        id(each.defaults): {"name": type(each).__name__, **{name: each.defaults.get(name) for name in _OPTIMIZER_FLAGS}}
        for each in sorted(_live(torch.optim.Optimizer), key=lambda each: -len(type(each).__mro__))
    }
    return list(facts.values())


def _held_by_optimizers(torch: Any) -> dict[str, int]:
    def size(values: Any) -> int:
        return sum({id(each): each.nbytes for each in values if torch.is_tensor(each) and each.is_cuda}.values())

    every = _live(torch.optim.Optimizer)
    return {
        "parameters": size(each for one in every for group in one.param_groups for each in group["params"]),
        "optimizer_state": size(each for one in every for state in one.state.values() for each in state.values()),
    }


def _on_gpu(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda torch: read(torch) if torch.cuda.is_initialized() else None


_SETTINGS: dict[str, Callable[[Any], Any]] = {
    "float32_matmul_precision": lambda torch: torch.get_float32_matmul_precision(),
    "matmul_fp32_precision": lambda torch: torch.backends.cuda.matmul.fp32_precision,
    "cudnn_allow_tf32": lambda torch: torch.backends.cudnn.allow_tf32,
    "cudnn_benchmark": lambda torch: torch.backends.cudnn.benchmark,
    "deterministic": lambda torch: torch.are_deterministic_algorithms_enabled(),
    "anomaly_detection": lambda torch: torch.is_anomaly_enabled(),
    "validate_args": lambda torch: torch.distributions.Distribution._validate_args,
    "threads": lambda torch: torch.get_num_threads(),
    "data_loaders": _data_loaders,
    "optimizers": _optimizers,
    "held_bytes": _held_by_optimizers,
    "peak_allocated_bytes": _on_gpu(lambda torch: torch.cuda.max_memory_allocated()),
    "peak_reserved_bytes": _on_gpu(lambda torch: torch.cuda.max_memory_reserved()),
    "allocation_retries": _on_gpu(lambda torch: torch.cuda.memory_stats()["num_alloc_retries"]),
}


def _works_on(torch: Any, value: Any) -> bool:
    """Whether it is a tensor on the device. With no GPU the CPU stands for one, so that edits can be tried there."""
    return isinstance(value, torch.Tensor) and (value.is_cuda or not torch.cuda.is_available())


def kind_of(torch: Any, value: Any) -> str | None:
    if isinstance(value, torch.Tensor):
        return "tensor" if _works_on(torch, value) else "pinned" if value.is_pinned() else "host tensor"
    if isinstance(value, torch.nn.Module):
        dimensions = {each.dim() for each in value.parameters()}
        if hasattr(value, "_orig_mod") or value._compiled_call_impl:
            return "compiled model"
        return "2D model" if max(dimensions, default=0) == 4 else "model" if dimensions else None
    if isinstance(value, torch.device) or (type(value) is str and value.partition(":")[0] in ("cuda", "cpu")):
        return "device"
    return "loader" if isinstance(value, torch.utils.data.DataLoader) else None


def parts_of(torch: Any, value: Any) -> dict[Any, Any] | None:
    if isinstance(value, torch.nn.Module):
        weights = dict(value.named_parameters())
        own = {name: each for name, each in vars(value).items() if not name.startswith("_")}
        gradients = {f"{name}.grad": each.grad for name, each in weights.items()}
        return own | weights | gradients | dict(value.named_buffers())
    if isinstance(value, torch.optim.Optimizer):
        stepped = [each for group in value.param_groups for each in group["params"]]
        states = {number: {"weight": each, **value.state.get(each, {})} for number, each in enumerate(stepped)}
        return {"rates": [group.get("lr") for group in value.param_groups], **states}
    if isinstance(value, dict) and "params" in value and "lr" in value:  # a group, whose flags an edit may set
        return {"lr": value["lr"]}
    return None


def numbers_of(torch: Any, value: Any, few: int) -> tuple[Any, float, Callable[[Any], Any]] | None:
    if not isinstance(value, torch.Tensor):
        return None
    value = value.detach().cpu() if value.numel() <= few else value.detach()
    flat = (torch.view_as_real(value) if value.is_complex() else value).reshape(-1)
    precision = torch.finfo(flat.dtype).eps if flat.is_floating_point() else 0.0
    wide = flat.float() if precision > torch.finfo(torch.float64).eps else flat.double()
    if wide.is_cpu:  # NumPy starts no threads
        return wide.numpy(), precision, sys.modules["numpy"].asarray
    return wide, precision, lambda weights: torch.tensor(weights, device=flat.device)


def nudge(torch: Any, value: Any, share: float) -> bool | None:
    if not (isinstance(value, torch.Tensor) and value.is_floating_point()):
        return None
    with torch.inference_mode(value.is_inference()):
        data = value.data
        data *= 1 + max(share, torch.finfo(data.dtype).eps) * (data.float() * 1e4).sin() * (data != data.round())
    return True


def repeat(torch: Any, run: Any) -> None:
    torch.manual_seed(0)
    run.watch_saving(torch, "save")
    _after(torch.cuda.CUDAGraph, "replay", lambda _: run.replayed_a_graph())
    run.as_steps_begin.append(partial(_choose_algorithms_alike, torch.backends.cudnn, run.searches_anyway))
    iterators = torch.utils.data.dataloader._BaseDataLoaderIter
    iterators.__next__ = _cut_short(iterators.__next__, run)
    if run.pinned:
        _turn_dropout_off(torch)
        fetcher = torch.utils.data._utils.fetch._MapDatasetFetcher
        fetcher.fetch = _seeded_by_batch(torch, fetcher.fetch)
        for name in DRAWS:
            setattr(torch, name, _drawn_on_the_gpu(torch, getattr(torch, name)))


def _cut_short(fetch: Callable[[Any], Any], run: Any) -> Callable[[Any], Any]:
    """A loader that gives many batches between two steps is an evaluation's, which would take most of the run."""
    drawn: WeakKeyDictionary[Any, tuple[int, int]] = WeakKeyDictionary()

    def fetch_some(iterator: Any) -> Any:
        step, count = drawn.pop(iterator, (0, 0))
        count = count if step == run.steps_begun else 0
        if run.steps_begun and count == _EVALUATED_BATCHES:
            raise StopIteration
        batch = fetch(iterator)
        drawn[iterator] = run.steps_begun, count + 1
        return batch

    return fetch_some


def _choose_algorithms_alike(cudnn: Any, searches_anyway: bool) -> None:
    """Or two runs would drift apart, and hide a mistake. A search that an edit has turned on is what is checked."""
    cudnn.deterministic = True
    cudnn.benchmark = cudnn.benchmark and not searches_anyway


def _drawn_on_the_gpu(torch: Any, draw: Callable[..., Any]) -> Callable[..., Any]:
    """So that the numbers are the same on whichever side they are asked for. A batch's stay the host's."""

    def drawn(*arguments: Any, **named: Any) -> Any:
        is_for_a_batch = _fetching or torch.utils.data.get_worker_info()
        is_plain = named.keys() <= {"size", "low", "high", "dtype"}
        if is_for_a_batch or not (is_plain and torch.cuda.is_initialized() and torch.empty(0).is_cpu):
            return draw(*arguments, **named)
        return draw(*arguments, **named, device="cuda").cpu()

    return drawn


def _turn_dropout_off(torch: Any) -> None:
    functional, attend = torch.nn.functional, torch.nn.functional.scaled_dot_product_attention
    for name in _DROPOUTS:
        setattr(functional, name, lambda input, *_, **__: input)

    def attend_to_all(
        query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0, *rest: Any, **named: Any
    ) -> Any:
        return attend(query, key, value, attn_mask, 0.0, *rest, **named)

    functional.scaled_dot_product_attention = attend_to_all
    _after(torch.nn.RNNBase, "__init__", lambda layers: setattr(layers, "dropout", 0.0))


def _seeded_by_batch(torch: Any, fetch: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """So that a batch is the same whichever process makes it. A generator of the dataset's own still tells."""

    def seeded(fetcher: Any, indices: Any) -> Any:
        numpy, generator = sys.modules["numpy"], torch.default_generator
        before = random.getstate(), numpy.random.get_state(), generator.get_state()
        seed = zlib.crc32(repr(indices).encode())
        random.seed(seed)
        numpy.random.seed(seed)
        generator.manual_seed(seed)
        _fetching.append(indices)
        try:
            return fetch(fetcher, indices)
        finally:
            _fetching.pop()
            random.setstate(before[0])
            numpy.random.set_state(before[1])
            generator.set_state(before[2])

    return seeded


def _after(owner: type, name: str, then: Callable[[Any], object]) -> None:
    method = getattr(owner, name)

    @wraps(method)
    def followed(self: Any, *arguments: Any, **named: Any) -> Any:
        result = method(self, *arguments, **named)
        then(self)
        return result

    setattr(owner, name, followed)


def observe(torch: Any, observer: Any) -> None:
    made: list[tuple[str, Any]] = []
    read: list[Any] = []  # the samplers of the loaders that gave a batch
    for kind in (torch.utils.data.DataLoader, torch.optim.Optimizer):
        _after(kind, "__init__", lambda each: made.append((observer.own_line(), each)))

    def of(kind: type, describe: Callable[[Any], dict[str, Any]]) -> Callable[[], list[dict[str, Any]]]:
        return lambda: [{"line": line, **describe(each)} for line, each in made if line and isinstance(each, kind)]

    def begin() -> None:
        iterators = torch.utils.data.dataloader._BaseDataLoaderIter
        _after(iterators, "__next__", lambda each: read.append(each._index_sampler))
        _watch_operations(torch, observer)
        torch.ctc_loss = partial(_ctc_loss_as_if_unwatched, torch.ctc_loss)
        _watch_attributes(torch, observer)

    observer.when_observing.append(begin)
    observer.when_done["loaders"] = of(torch.utils.data.DataLoader, partial(_loader, torch, observer, read))
    observer.when_done["optimizers"] = of(torch.optim.Optimizer, _optimizer)
    observer.when_done["cudnn_benchmark"] = lambda: torch.backends.cudnn.benchmark


def _loader(torch: Any, observer: Any, read: list[Any], loader: Any) -> dict[str, Any]:
    parts, iterable = _all_parts(loader), isinstance(loader.dataset, torch.utils.data.IterableDataset)
    functions = [
        *parts,
        *(each for kind in set(map(type, parts)) for base in kind.__mro__ for each in vars(base).values()),
    ]
    return {
        "workers": loader.num_workers,
        "pinned": loader.pin_memory,
        "persistent": loader.persistent_workers,
        "iterable": iterable,
        "batches": 0 if iterable else min(len(loader), 10**9),
        "in_use": any(each is loader._index_sampler for each in read),
        "own_generator": any(type(each).__name__ in ("Generator", "RandomState", "Random") for each in parts),
        "functions": sorted(set(filter(None, map(observer.own_function, filter(callable, functions))))),
        "open_file": any(map(_is_an_open_file, parts)),
    }


def _all_parts(loader: Any) -> list[Any]:
    """Wrapped datasets and transforms, and what those hold."""
    parts = [loader.dataset, loader.collate_fn]
    for part in parts:
        if type(part) in (list, tuple, dict):
            parts += islice(part.values() if type(part) is dict else part, _MOST_ITEMS)
        elif hasattr(part, "__dict__") and not isinstance(part, type | type(sys)):
            parts += vars(part).values()
        del parts[_MOST_PARTS:]
    return parts


def _is_an_open_file(part: Any) -> bool:
    if isinstance(part, io.IOBase):
        return not part.closed and part.readable() and not isinstance(part, io.BytesIO | io.StringIO)
    return f"{type(part).__module__}.{type(part).__name__}" in _OPEN_FILES


def _optimizer(optimizer: Any) -> dict[str, Any]:
    weights = [each for group in optimizer.param_groups for each in group["params"]]
    can_fuse = "fused" in optimizer.defaults and all(each.is_cuda and each.is_floating_point() for each in weights)
    unfused = can_fuse and not any(group.get("fused") for group in optimizer.param_groups)
    return {"name": type(optimizer).__name__, "unfused": unfused and type(optimizer).__name__ != "Adagrad"}


def _options_of(optimizer: Any) -> int:
    """But for its learning rates, which a graph can read afresh."""
    options = (group.items() for group in optimizer.param_groups)
    return hash(repr([each for items in options for each in items if each[0] not in ("params", "lr")]))


def _begin_stepping(stepping: list[Any], optimizer: Any, arguments: Any, named: Any) -> Any:
    """What a closure does within the step, as Lightning's whole pass, is no work of the optimizer's."""

    def apart(closure: Any) -> Any:
        def called() -> Any:
            stepping.clear()
            try:
                return closure()
            finally:
                stepping.append(optimizer)

        return called if callable(closure) else closure

    stepping.append(optimizer)
    given = (*arguments[:1], *map(apart, arguments[1:]))
    return given, {name: apart(each) for name, each in named.items()}


def _ctc_loss_as_if_unwatched(ctc_loss: Callable[..., Any], scores: Any, targets: Any, *rest: Any, **named: Any) -> Any:
    """Its lengths are read back into lists. A dispatch mode makes it take another way, which fails for the host's."""
    lengths = [each.reshape(-1).tolist() if hasattr(each, "reshape") else each for each in rest[:2]]
    return ctc_loss(scores, targets, *lengths, *rest[2:], **named)


def _watch_attributes(torch: Any, observer: Any) -> None:
    set_attribute = torch.nn.Module.__setattr__

    def watched(layer: Any, name: str, value: Any) -> None:
        if type(value) is torch.Tensor and _works_on(torch, value) and value is not getattr(layer, name, None):
            observer.operation(False, {"keeps"}, 0)
        set_attribute(layer, name, value)

    torch.nn.Module.__setattr__ = watched


def _watch_operations(torch: Any, observer: Any) -> None:
    from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
    from torch.utils._python_dispatch import TorchDispatchMode

    stepping: list[Any] = []
    register_optimizer_step_pre_hook(partial(_begin_stepping, stepping))
    register_optimizer_step_post_hook(lambda *_: stepping.clear())
    known: dict[Any, tuple[bool, set[str]]] = {}  # a step may have a hundred thousand operations, of few kinds
    traffic = _HostTraffic(torch, observer)

    class Watching(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
            given = _leaves((*arguments, *named.values()) if named else arguments)
            forms = [
                (each.shape, each.dtype, each.is_cuda, each.requires_grad) if isinstance(each, torch.Tensor) else each
                for each in given
                if isinstance(each, (torch.Tensor, torch.device, *_FIXED_BY_A_GRAPH))
            ]
            modes = torch.is_grad_enabled(), torch._C._current_graph_task_id() >= 0, bool(stepping)
            kind = id(operator), modes, *[each for each in forms if type(each) not in (int, float)]
            if kind in known:
                result = operator(*arguments, **named or {})
            else:
                result, waited = _with_its_wait(torch, partial(operator, *arguments, **named or {}))
                known[kind] = _what_it_does(torch, operator, given, _leaves([result]), waited, bool(stepping))
            launches, does = known[kind]
            if does & {"host", "uploads", "waits", "download"}:
                does = does | traffic.words_for(operator, does, given, _leaves([result]))
            if stepping and "capturable" in stepping[-1].defaults:  # its numbers can be moved to the GPU
                observer.operation(launches, {"optimizer"}, _options_of(stepping[-1]))
            else:
                observer.operation(launches, does, hash((id(operator), *forms)))
            return result

    Watching().__enter__()  # and never left, as the run ends with the observed steps


class _HostTraffic:
    """Tells why an operation needs the host, which decides whether a graph can do without that."""

    def __init__(self, torch: Any, observer: Any) -> None:
        self._torch, self._observer = torch, observer
        self._first: dict[str, tuple[int, set[int]]] = {}  # each line's first step, and the values that it had then

    def words_for(self, operator: Any, does: set[str], given: list[Any], made: list[Any]) -> set[str]:
        if operator.name() == "aten::normal.Tensor_Tensor" and "host" not in does:  # which uploaded_once.py mends too
            return {"checks", "constant"}
        return {self._word_for(operator, does, given, made)}

    def _word_for(self, operator: Any, does: set[str], given: list[Any], made: list[Any]) -> str:
        torch, name = self._torch, operator.overloadpacket.__name__
        given, made = ([each for each in values if torch.is_tensor(each)] for values in (given, made))
        taken = given if "uploads" in does else [each for each in given if not _works_on(torch, each)]
        has_a_mask = "index" in name and any(each.dtype in (torch.bool, torch.uint8) for each in given[1:])
        is_an_upload = "uploads" in does or (name in _UPLOADING and taken and not has_a_mask)
        if "download" in does or ("waits" in does and not is_an_upload):
            return "checks" if _is_checking_a_distribution() else "reads back"
        stays = not any(_works_on(torch, each) for each in given + made)
        if not (is_an_upload or stays) or torch.Tag.nondeterministic_seeded in operator.tags:
            return "new data"
        values = [] if "empty" in name else list(map(self._checksum, taken if is_an_upload else made))
        step, known = self._first.setdefault(self._observer.own_line(), (self._observer.step, set()))
        known.update(values if step == self._observer.step else ())
        return "constant" if None not in values and known.issuperset(values) else "new data"

    def _checksum(self, tensor: Any) -> Any:
        with suppress(Exception):  # as for a sparse one
            if tensor.nbytes <= _LARGEST_CONSTANT:
                return zlib.crc32(tensor.detach().cpu().contiguous().view(-1).view(self._torch.uint8).numpy())
        return None


def _is_checking_a_distribution() -> bool:
    return any(
        frame.f_globals.get("__name__") == "torch.distributions.distribution"
        for frame, _ in walk_stack(sys._getframe())
    )


def _with_its_wait(torch: Any, operate: Callable[[], Any]) -> tuple[Any, bool]:
    """Its result, and whether it waits for the GPU. PyTorch's warning of that would come only as its caller returns."""
    if torch.cuda.is_initialized():
        torch._C._cuda_set_sync_debug_mode(_RAISE_AT_A_WAIT)
        try:
            return operate(), False
        except RuntimeError as error:
            if "synchronizing" not in str(error):
                raise
        finally:
            torch._C._cuda_set_sync_debug_mode(0)
    return operate(), torch.cuda.is_initialized()


def _leaves(values: Any) -> list[Any]:
    """An operator takes and gives nothing deeper than a list."""
    return [leaf for each in values for leaf in (each if isinstance(each, (list, tuple)) else (each,))]


def _is_sorted_anew(torch: Any, tensor: Any) -> bool:
    """By each product, with a wait that PyTorch does not report. A backward pass transposes it, and so unsorts it."""
    is_backward = torch._C._current_graph_task_id() >= 0
    return tensor.layout != torch.strided and (is_backward or (tensor.is_sparse and not tensor.is_coalesced()))


def _what_it_does(
    torch: Any, operator: Any, given: list[Any], made: list[Any], waited: bool, in_optimizer: bool
) -> tuple[bool, set[str]]:
    """Whether it launches anything, and the words of `LineFacts.does`."""
    name, tensors = operator.name(), [each for each in given + made if torch.is_tensor(each)]
    on_host = [each for each in tensors if not _works_on(torch, each)]
    on_device = len(on_host) < len(tensors)
    does = {
        "backward": torch._C._current_graph_task_id() >= 0,
        "autograd": torch.is_grad_enabled() and "_like" not in name and any(each.requires_grad for each in tensors),
        "optimizer": in_optimizer,
        "host": not (operator.is_view or name == "aten::is_pinned")
        and any(each.dim() and each.numel() for each in on_host),
        "waits": waited or (on_device and torch.Tag.data_dependent_output in operator.tags),
        "sparse": "mm" in name and any(_is_sorted_anew(torch, each) for each in tensors),
        "uploads": "lift_fresh" in name
        and any(_works_on(torch, each) and (each.is_cuda or each.dim()) for each in tensors),
        "download": "attention" not in name  # which leaves its seed on the host
        and on_device
        and any(each is result for each in on_host for result in made),
        "convolution": "convolution" in name,
        "cudnn attention": "cudnn_attention" in name,
    }
    return on_device and not (operator.is_view or "empty" in name), {word for word, holds in does.items() if holds}
