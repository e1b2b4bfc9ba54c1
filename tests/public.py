"""The SDK's public names."""

import inspect


def public_names(path, thing):
    """Each module, class, function, method and property that `thing` leads to, with the dotted way to it."""
    if inspect.ismodule(thing):
        members = thing.__all__
    elif inspect.isclass(thing):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("tensorwire")]
        members = {name for base in ours for name in vars(base) if not name.startswith("_")}
    elif (inspect.isroutine(thing) and not inspect.isdatadescriptor(thing)) or isinstance(thing, property):
        members = []
    else:
        return
    yield path, thing
    for name in sorted(members):
        yield from public_names(f"{path}.{name}", getattr(thing, name))
