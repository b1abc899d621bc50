"""Choose the variables of a bundle and the dimensions along which its rows lie."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dkt.data.fields import NOT_STRINGS, Bundle, Field, are_strings, is_text
from dkt.data.source import DataOptions
from dkt.data.stored import InMemory
from dkt.errors import InputError


class Choice(NamedTuple):
    """The part of a bundle that enters the test. No ``row_dims`` means the first axis."""

    bundle: Bundle
    fields: dict[str, Field]
    row_dims: tuple[str, ...]
    set_aside: tuple[tuple[str, str], ...] = ()

    def row_axes(self, field: Field) -> tuple[int, ...]:
        if field.dims is None or not self.row_dims:
            return (0,)
        return tuple(map(field.dims.index, self.row_dims))


def as_names(names: Any) -> tuple[str, ...]:
    if names is None:
        return ()
    return (str(names),) if isinstance(names, str | int) else tuple(map(str, names))


def check_names(bundles: Sequence[Bundle], options: DataOptions) -> None:
    """Refuse a name that no input knows, which is most likely mistyped."""
    known = dict.fromkeys(key for b in bundles for key in (*b.fields, *b.unreadable, *b.coords))
    for option in ("variables", "exclude"):
        for name in as_names(getattr(options, option)):
            if name not in known:
                have = f"Choose from: {listed(list(known))}."
                raise InputError(
                    f"{option} names {name!r}, which no input holds. "
                    + (have if any(b.several for b in bundles) else "Index the arrays instead.")
                )


def listed(names: Sequence[Any]) -> str:
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return ", ".join(map(str, names[:12])) + more


def choose(bundle: Bundle, options: DataOptions, usual_dims: tuple[str, ...]) -> Choice:
    """Apply ``variables``, ``exclude`` and ``dim``. ``usual_dims`` are the first input's."""
    if not bundle.several:
        (field,) = bundle.fields.values()
        reason = unusable(field)
        if reason:
            raise InputError(f"{bundle.name} {reason}. Give real numbers or strings.")
        return Choice(bundle, {field.name: field}, _row_dims(bundle, [field], options, usual_dims))

    every = {**bundle.fields, **bundle.coords}
    asked = as_names(options.variables)
    wanted = [key for key in (*every, *bundle.unreadable) if key in asked]
    skip = {*as_names(options.exclude), options.groups if isinstance(options.groups, str) else None}
    names = [key for key in wanted or (*bundle.fields, *bundle.unreadable) if key not in skip]
    reasons = {key: bundle.unreadable[key] for key in names if key in bundle.unreadable}
    fields = {key: every[key] for key in names if key in every}
    reasons.update({key: why for key, field in fields.items() if (why := unusable(field))})
    usable = [field for key, field in fields.items() if key not in reasons]
    row_dims = _row_dims(bundle, usable, options, usual_dims) if usable else ()
    for field in usable:
        if field.dims is not None and not set(row_dims) <= set(field.dims):
            reasons[field.name] = f"does not lie along {listed(row_dims)}"
    if wanted and reasons:
        key, why = next(iter(reasons.items()))
        raise InputError(f"{key} in {bundle.name} {why}. Take it out of variables.")
    fields = {key: field for key, field in fields.items() if key not in reasons}
    if not fields:
        why = "".join(f" {key} {why}." for key, why in list(reasons.items())[:3])
        raise InputError(
            f"{bundle.name} has no variable left to test.{why} Check variables, exclude and dim."
        )
    return Choice(bundle, fields, row_dims, tuple(reasons.items()))


def unusable(field: Field) -> str | None:
    """Why the field cannot be features, from its type alone where it is not in memory."""
    stored, dtype = field.stored, field.stored.dtype
    if not stored.shape:
        return "is a single value, with no rows"
    if dtype.kind in "mM" or field.dates is not None:
        return "holds dates or times"
    if isinstance(stored, InMemory) and dtype.kind == "O" and not are_strings(stored.values):
        return NOT_STRINGS
    if dtype.kind not in "biuf" and not is_text(dtype):
        return f"holds values of type {dtype}"
    return None


def _row_dims(
    bundle: Bundle, fields: list[Field], options: DataOptions, usual: tuple[str, ...]
) -> tuple[str, ...]:
    named = [field.dims for field in fields if field.dims]
    if not named:
        return ()
    known = list(dict.fromkeys(dim for dims in named for dim in dims))
    given = as_names(options.dim)
    for dim in given:
        if dim not in known or given.count(dim) > 1:
            raise InputError(
                f"dim names {dim!r}, but the dimensions of {bundle.name} are {listed(known)}. "
                "Name each of those along which the rows lie, once."
            )
    if given:
        return given
    if usual and set(usual) <= set(known):
        return usual
    return max(named, key=lambda dims: (dims[0] == "time", len(dims)))[:1]
