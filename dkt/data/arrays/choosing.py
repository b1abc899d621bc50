"""Choose the variables of a bundle and the dimensions along which its rows lie."""

from collections.abc import Sequence
from typing import NamedTuple

from dkt.data.fields import NOT_STRINGS, Bundle, Field, are_strings, is_text
from dkt.data.schema import Purpose, as_names
from dkt.data.stored import InMemory
from dkt.errors import InputError, listed
from dkt.options import DataOptions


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


def check_names(bundles: Sequence[Bundle], options: DataOptions, purpose: Purpose) -> None:
    """Refuse a name that no input knows, which is most likely mistyped."""
    known = dict.fromkeys(key for b in bundles for key in (*b.fields, *b.unreadable, *b.coords))
    for option in ("variables", "exclude"):
        for name in as_names(getattr(options, option)):
            if name not in known and name not in purpose.known:
                have = f"Choose from: {listed(list(known))}."
                raise InputError(
                    f"{option} names {name!r}, which no input holds. "
                    + (have if any(b.several for b in bundles) else "Index the arrays instead.")
                )


def choose(
    bundle: Bundle, options: DataOptions, purpose: Purpose, usual: tuple[str, ...]
) -> Choice:
    """Apply ``variables``, ``exclude`` and ``dim``. Another input's rows lie along ``usual``."""
    if not bundle.several:
        (field,) = bundle.fields.values()
        reason = unusable(field)
        if reason:
            raise InputError(f"{bundle.name} {reason}. Give real numbers or strings.")
        return Choice(
            bundle, {field.name: field}, _row_dims(bundle, [field], options, purpose, usual)
        )

    every = {**bundle.fields, **bundle.coords}
    asked = as_names(options.variables)
    wanted = [key for key in (*every, *bundle.unreadable) if key in asked]
    labels = [name for name in (options.groups, options.by) if isinstance(name, str)]
    skip = {*as_names(options.exclude), *labels, *options.covariates}
    names = [key for key in wanted or (*bundle.fields, *bundle.unreadable) if key not in skip]
    reasons = {key: bundle.unreadable[key] for key in names if key in bundle.unreadable}
    fields = {key: every[key] for key in names if key in every}
    reasons.update({key: why for key, field in fields.items() if (why := unusable(field))})
    if purpose.older:
        unknown = bundle.terms - {variable.name for variable in purpose.earlier}
        reasons.update({key: "was not read before" for key in fields if key in unknown})
    usable = [field for key, field in fields.items() if key not in reasons]
    row_dims = _row_dims(bundle, usable, options, purpose, usual) if usable else ()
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
    for key, coord in bundle.coords.items():
        dims = set(coord.dims or ())
        by_row = set(row_dims) <= dims and any(dims <= set(f.dims or ()) for f in fields.values())
        if row_dims and by_row and not (wanted or key in skip or key in dims or unusable(coord)):
            reasons[key] = "is a coordinate, which is tested if variables names it"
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
    bundle: Bundle,
    fields: list[Field],
    options: DataOptions,
    purpose: Purpose,
    usual: tuple[str, ...],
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
    if isinstance(options.by, str) and (period := _along(bundle, options.by, known)):
        return tuple(dict.fromkeys(period + _time(bundle, known)))
    if purpose.older:
        features = {dim for variable in purpose.earlier for dim in variable.dims}
        named = [tuple(dim for dim in dims if dim not in features) or dims for dims in named]
    elif found := _draws(bundle, known) or _time(bundle, known):
        return found
    return max(named, key=lambda dims: (dims[0] == "time", len(dims)))[:1]


def _along(bundle: Bundle, name: str, known: list[str]) -> tuple[str, ...]:
    """The dimension of this name, or the one along which a coordinate of this name lies."""
    dims = (name,) if name in known or name not in bundle.coords else bundle.coords[name].dims
    return dims if dims and len(dims) == 1 and dims[0] in known else ()


def _draws(bundle: Bundle, known: list[str]) -> tuple[str, ...]:
    draw = _along(bundle, "draw", known)
    return draw and tuple(dict.fromkeys(_along(bundle, "chain", known) + draw))


def _time(bundle: Bundle, known: list[str]) -> tuple[str, ...]:
    named = sorted((dim for dim in known if dim.lower() == "time"), reverse=True)
    coords = {dim: bundle.coords[dim] for dim in known if dim in bundle.coords}
    dated = [dim for dim, c in coords.items() if c.dates or c.stored.dtype.kind == "M"]
    return tuple(named + dated)[:1] or _along(bundle, "time", known)
