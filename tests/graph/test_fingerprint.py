"""A changed task never replays, and an unchanged one always does.

Each case is a module that declares the task `t`, and an edit to it. `«old»new»` marks the edit. Keys are computed by
real processes, under different hash seeds.
"""
# ruff: noqa: E501

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import flowing

CHANGES = {
    "lazy module": "lazy import mine\n@task\ndef t(): return mine.N\n#mine\nN = «1»2»",
    "lazy function": "lazy from mine import h\n@task\ndef t(): return h()\n#mine\ndef h(): return «1»2»",
    "lazy name in a module": "import mine\n@task\ndef t(): return mine.h\n#mine\nlazy from math import «sin»cos» as h",
    "lazy name in a whole module": "import mine\n@task\ndef t(): return id(mine)\n#mine\nlazy from math import «sin»cos» as h",
    "frozendict": "C = frozendict(a=«1»2»)\n@task\ndef t(): return len(C)",
    "frozendict for dict": "C = «dict»frozendict»(a=1)\n@task\ndef t(): return C",
    "sentinel": "S = sentinel('«a»b»')\n@task\ndef t(): return repr(S)",
    "t-string": "n = «1»2»\nT = t'a{n}'\n@task\ndef t(): return T.values",
    "constant in a template": "N = «1»2»\n@task\ndef t(): return t'a{N}'.values",
    "unpacking comprehension": "N = [{'a': «1»2»}]\n@task\ndef t(): return {**n for n in N}",
    "field typed before its class": "@dataclass\nclass C: d: D\nclass D: n = «1»2»\n@task\ndef t(): return C",
    "field beside an undefined type": "@dataclass\nclass C: a: «int»str» | Absent\n@task\ndef t(): return C",
    "alias of an undefined type": "type A = dict[«int»str», Absent]\n@task\ndef t(): return A",
    "builtin": "@task\ndef t(): return «min»max»([1, 2])",
    "attribute": "@task\ndef t(): return 'a'.«upper»lower»()",
    "literal type": "@task\ndef t(): return «1»1.0»",
    "bool for int": "N = «1»True»\n@task\ndef t(): return N",
    "negative zero": "N = «0.0»-0.0»\n@task\ndef t(): return N",
    "nested lambda": "@task\ndef t(): return sorted([1], key=lambda x: «x»-x»)",
    "generator": "@task\ndef t(): return sum(x «+»*» 2 for x in range(3))",
    "f-string": "@task\ndef t(): return f'{1:«>»<»4}'",
    "indentation": "@task\ndef t():\n  for x in 'ab':\n    y = x\n«  »    »return y",
    "async": "@task\n«»async »def t(): return 1",
    "when": "@task(when=lambda: «1»2»)\ndef t(): pass",
    "validate": "@task(validate=lambda: «1»2»)\ndef t(): pass",
    "retry_until": "@task(retry_until=lambda v: v «>»<» 1)\ndef t(): pass",
    "gate moved": "@task(«when»validate»=lambda: 1)\ndef t(): pass",
    "version": "@task(version=«1»2»)\ndef t(): pass",
    "second lambda on a line": "a, t = task(lambda: 1, name='a'), task(lambda: «2»3», name='t')",
    "inner lambda on a line": "t = task((lambda x: lambda: x «+»-» 1)(1), name='t')",
    "which lambda on a line": "t = task([lambda: 1, lambda: 2][«0»1»], name='t')",
    "default": "@task\ndef t(n=«1»2»): return n",
    "default from a constant": "N = [«1»2»]\n@task\ndef t(*, n=N): return n",
    "constant": "N = «1»2»\n@task\ndef t(): return N",
    "constant in a comprehension": "N = «1»2»\n@task\ndef t(): return [N for _ in 'a']",
    "global that a comprehension also binds": "x = «1»2»\n@task\ndef t(): return [x for x in [x]]",
    "global behind a local": "x = «1»2»\n@task\ndef t():\n x = 0\n def f():\n  global x\n  return x\n return f()",
    "constant in a nested default": "N = «1»2»\n@task\ndef t(): return (lambda N=N: N)()",
    "closure": "def make(n):\n  return task(lambda: n, name='t')\nt = make(«1»2»)",
    "helper": "def h(): return «1»2»\n@task\ndef t(): return h()",
    "helper defined later": "@task\ndef t(): return h()\ndef h(): return «1»2»",
    "helper's helper": "K = «1»2»\ndef g(): return K\ndef h(): return g()\n@task\ndef t(): return h()",
    "mutual recursion": "def g(n): return h(n) + «1»2»\ndef h(n): return n and g(n - 1)\n@task\ndef t(): return h(2)",
    "helpers swapped": "def f(): return 1\ndef g(): return 2\na, b = «f, g»g, f»\n@task\ndef t(): return a() - b()",
    "decorated body": "def d(f):\n @wraps(f)\n def w(): return f()\n return w\n@task\n@d\ndef t(): return «1»2»",
    "decorator": "def d(f): return lambda: f() + «1»2»\n@task\n@d\ndef t(): return 1",
    "decorator's argument": "def d(n): return lambda f: lambda: f() * n\n@task\n@d(«1»2»)\ndef t(): return 1",
    "cached helper": "@functools.cache\ndef h(): return «1»2»\n@task\ndef t(): return h()",
    "context manager": "@contextlib.contextmanager\ndef h(): yield «1»2»\n@task\ndef t():\n with h() as x: return x",
    "dispatch": "@functools.singledispatch\ndef h(x): pass\nh.register(int, lambda x: «1»2»)\n@task\ndef t(): h(1)",
    "function attribute": "def h(): return h.n\nh.n = «1»2»\n@task\ndef t(): return h()",
    "function attribute, read elsewhere": "def h(): 1\nh.n = «1»2»\n@task\ndef t(): return (lambda f: f.n)(h)",
    "docstring that is read": "def h(): '«a»b»'\n@task\ndef t(): return h.__doc__",
    "handed to a helper that reads": "L = [«1»2»]\ndef h(to): to.append(to[0])\n@task\ndef t(): h(L)",
    "partial's argument": "def h(n): return n\nt = task(partial(h, «1»2»))",
    "partial's keyword": "def h(**k): return k\nt = task(partial(h, n=«1»2»))",
    "partial's function": "def h(n): return n «+»-» 1\nt = task(partial(h, n=1))",
    "partial of a builtin": "h = partial(«min»max», 1)\n@task\ndef t(): return h(2)",
    "library function": "from math import «sin»cos» as f\n@task\ndef t(): return f(1)",
    "library module": "import «math»cmath» as m\n@task\ndef t(): return m.sin(1)",
    "method of a constant": "fill = '«a»b»{}'.format\n@task\ndef t(): return fill(1)",
    "dict item": "C = {'a': «1»2»}\n@task\ndef t(): return C['a']",
    "dict item by get": "C = {«»'a': 1»}\n@task\ndef t(): return C.get('a')",
    "dict item by variable": "C = {'a': «1»2»}\n@task\ndef t(k='a'): return C[k]",
    "dict order": "C = {«'a': 1, 'b': 2»'b': 2, 'a': 1»}\n@task\ndef t(): return list(C)",
    "dict edited after the task": "C = {'a': 1}\n@task\ndef t(): return C\nC['a'] = «2»3»",
    "list for tuple": "C = «[1]»(1,)»\n@task\ndef t(): return C",
    "set": "C = {'a', '«b»c»'}\n@task\ndef t(): return sorted(C)",
    "table of functions": "C = {'a': lambda: «1»2»}\n@task\ndef t(k='a'): return C[k]()",
    "written and read": "C = {'n': «1»2»}\n@task\ndef t():\n C['n'] += 1\n return C['n']",
    "read to be written": "C = {'a': «1»2»}\n@task\ndef t(): C['b'] = C['a'] + 1",
    "popped": "C = [«1»2»]\n@task\ndef t(): return C.pop()",
    "appended value": "L, N = [], «1»2»\n@task\ndef t(): L.append(N)",
    "own method named like a mutator": "class S:\n def add(s): print(s.n)\ns = S(); s.n = «1»2»\n@task\ndef t(): s.add()",
    "mutator behind a key": "class S:\n def add(s): print(«1»2»)\nC = {1: S()}\n@task\ndef t(k=1): C[k].add()",
    "own __setitem__": "class S:\n def __setitem__(s, k, v): print(«1»2»)\ns = S()\n@task\ndef t(): s[1] = 1",
    "dataclass field": "@dataclass\nclass C: n: int\nc = C(«1»2»)\n@task\ndef t(): return c.n",
    "dataclass with slots": "@dataclass(slots=True)\nclass C: n: int\nc = C(«1»2»)\n@task\ndef t(): return c",
    "dataclass default": "@dataclass\nclass C: n: list = field(default_factory=«list»set»)\n@task\ndef t(): return C()",
    "dataclass order": "@dataclass\nclass C: «a: int; b: int»b: int; a: int»\n@task\ndef t(): return C(1, 2)",
    "named tuple": "C = collections.namedtuple('C', '«a b»b a»')\n@task\ndef t(): return C(1, 2).a",
    "named tuple value": "class C(typing.NamedTuple): a: int\nc = C(«1»2»)\n@task\ndef t(): return c.a",
    "enum": "class E(enum.Enum): A = «1»2»\n@task\ndef t(): return E.A.value",
    "enum member": "class E(enum.Enum): A = 1; B = 2\ne = E.«A»B»\n@task\ndef t(): return e",
    "class constant": "class C: N = «1»2»\n@task\ndef t(): return C.N",
    "class constant by instance": "class C: N = «1»2»\nc = C()\n@task\ndef t(): return c.N",
    "special class constant": "class C: __table__ = '«a»b»'\n@task\ndef t(): return C",
    "special static method": "class C: __call__ = staticmethod(lambda: «1»2»)\n@task\ndef t(): return C()()",
    "long text": "S = 'a' * 999 + '«a»b»'\n@task\ndef t(): return S",
    "constructor": "class C:\n def __init__(s): s.n = «1»2»\n@task\ndef t(): return C().n",
    "inherited method": "class B:\n def m(s): return «1»2»\nclass C(B): pass\n@task\ndef t(): return C().m()",
    "super": "class B:\n def m(s): return s.n\nclass C(B):\n def m(s): return super().m()\nc = C(); c.n = «1»2»\nt = task(c.m)",
    "property": "class C:\n @property\n def p(s): return «1»2»\nc = C()\n@task\ndef t(): return c.p",
    "static method": "class C:\n @staticmethod\n def m(): return «1»2»\n@task\ndef t(): return C.m()",
    "private field": "class C:\n def __init__(s, n): s.__n = n\n def m(s): return s.__n\nt = task(C(«1»2»).m)",
    "callable object": "class C:\n def __call__(s): return s.n\nc = C(); c.n = «1»2»\nt = task(c)",
    "subclass of str": "class S(str): pass\ns = S('«a»b»')\n@task\ndef t(): return s",
    "subclass of dict": "class D(dict): pass\nd = D(a=«1»2»)\n@task\ndef t(): return d['a']",
    "exception": "class E(Exception): pass\ne = E(«1»2»)\n@task\ndef t(): return str(e)",
    "namespace": "a = argparse.Namespace(n=«1»2»)\n@task\ndef t(): return a.n",
    "pattern": "p = re.compile('a', «re.I»re.M»)\n@task\ndef t(): return p.match('A')",
    "path": "p = pathlib.Path('«a»b»')\n@task\ndef t(): return p.name",
    "date": "d = datetime.date(2020, 1, «1»2»)\n@task\ndef t(): return d",
    "bytes": "b = b'«a»b»'\n@task\ndef t(): return b",
    "template": "s = string.Template('«a»b»')\n@task\ndef t(): return s.substitute()",
    "seeded generator": "r = random.Random(«1»2»)\n@task\ndef t(): return r.random()",
    "item getter": "g = operator.itemgetter(«0»1»)\n@task\ndef t(): return g('ab')",
    "default dict": "d = collections.defaultdict(lambda: «1»2»)\n@task\ndef t(): return d['a']",
    "ordered dict": "d = collections.OrderedDict(a=«1»2»)\n@task\ndef t(): return list(d.values())",
    "client with a lock": "c = types.SimpleNamespace(l=threading.Lock(), m='«a»b»')\n@task\ndef t(): return vars(c)",
    "cyclic data": "a = [«1»2»]; a.append(a)\n@task\ndef t(): return a",
    "looked up by name": "def h(): return «1»2»\n@task\ndef t(): return globals()['h']()",
    "another task, called": "@task\ndef a(): return «1»2»\n@task\ndef t(): return a()",
    "inner flow": "@task\ndef a(): return «1»2»\nb = task(lambda a: a, depends_on=[a])\n@task\ndef t(): Flow(b).run()",
    "project module": "import mine\n@task\ndef t(): return mine.h()\n#mine\ndef h(): return «1»2»",
    "project constant": "import mine\n@task\ndef t(): return mine.N\n#mine\nN = «1»2»",
    "project module, whole": "import mine\n@task\ndef t(): return getattr(mine, 'h')()\n#mine\ndef h(): return «1»2»",
    "imported helper": "from mine import h\n@task\ndef t(): return h()\n#mine\nN = «1»2»\ndef h(): return N",
    "import in the body": "@task\ndef t():\n from mine import h\n return h()\n#mine\ndef h(): return «1»2»",
    "import by name": "@task\ndef t(): return importlib.import_module('mine').N\n#mine\nN = «1»2»",
    "set by the script": "import mine\nmine.N = «1»2»\n@task\ndef t():\n from mine import N\n return N\n#mine\nN = 0",
    "own module, by name": "def h(): return «1»2»\n@task\ndef t(): return getattr(sys.modules[__name__], 'h')()",
    "command line": "sys.argv[3:] = ['«a»b»']\n@task\ndef t(): return sys.argv[3]",
    "patched library": "string.patched = lambda: «1»2»\n@task\ndef t(): return string.patched()",
    "library function in a class": "class C: _f = staticmethod(re.«match»search»)\n@task\ndef t(): return C._f('a', 'ba')",
    "subclass": "class B: pass\nclass C(B): n = «1»2»\n@task\ndef t(): return [c.n for c in B.__subclasses__()]",
    "hint in quotes": "class I: n = «1»2»\nclass C: i: 'list[I]'\n@task\ndef t(): return typing.get_type_hints(C)",
    "context variable": "v = contextvars.ContextVar('v', default=«1»2»)\n@task\ndef t(): return v.get()",
    "another task's name": "a = task(lambda: 1, name='«a»b»')\n@task\ndef t(): return a.name",
    "names in a table": "def «f»g»(): pass\nL = [«f»g»]\n@task\ndef t(): return [it.__name__ for it in L]",
    "docstrings in a table": "def f(): '«a»b»'\nL = [f]\n@task\ndef t(): return [it.__doc__ for it in L]",
    "docstring by getdoc": "from inspect import getdoc\ndef f(): '«a»b»'\n@task\ndef t(): return getdoc(f)",
    "updated and read": "n = «1»2»\n@task\ndef t():\n global n\n n = n + 1\n return n",
    "large data": "C = {'rows': [[n] * 50 for n in range(50)]}\nC['rows'][49][49] = «1»2»\n@task\ndef t(): return C",
    "large data in a cycle": "C = [[0] * 50, [«1»2»] * 50]\nC[0][0] = C[1][0] = C\n@task\ndef t(c=C[0]): return c",
    "large data swapped": "a, b = [1] * 50, [2] * 50\nC = a, b, «a»b»\n@task\ndef t(): return C",
    "bound reader": "take = [«1»2»].pop\n@task\ndef t(): return take()",
}

SAME = {
    "comment": "@task\ndef t():«»  # why»\n  return 1",
    "docstring": "@task\ndef t():\n  «»'Says one.'»\n  return 1",
    "helper's docstring": "def h():\n  '«a»b»'\n  return 1\n@task\ndef t(): return h()",
    "class docstring": "@dataclass\nclass C:\n  «»'Doc.'»\n  n: int = 1\n@task\ndef t(): return C()",
    "layout": "@task\ndef t():\n  return «max(1,0x10,'a')»max(\n1,\n16,\n\"a\",\n)»",
    "moved down": "«»\n\nimport os\n»@task\ndef t(): return [x for x in (lambda: {'a', 'b', 'c'})() if x in {'a', 'z'}]",
    "function's name": "def «f»g»(): return 1\nt = task(«f»g»)",
    "task's name": "@task(name='«a»b»')\ndef t(): return 1",
    "tuning": "@task(«»retry=3, retry_backoff_base_ms=1, retry_max_backoff_ms=2, timeout_s=9, detached=True»)\ndef t(): 1",
    "unrelated code": "N = «1»2»\ndef h(): return «1»2»\n@task\ndef t(): return 1",
    "shadowed global": "x = «1»2»\n@task\ndef t(): return [x for x in 'a'], (lambda x: x)(1)",
    "unread item": "C = {'a': 1, 'b': «1»2»}\n@task\ndef t(): return C['a'], C.get('c')",
    "unread field": "@dataclass\nclass C: a: int; b: int\nc = C(1, «1»2»)\n@task\ndef t(): return c.a",
    "unused part of a module": "import mine\n@task\ndef t(): return mine.N\n#mine\nN = 1\nM = «1»2»",
    "comment in an imported module": "@task\ndef t():\n import mine\n#mine\nN = 1«»  # one»",
    "counter": "calls = {'x': «0»5»}\n@task\ndef t(): calls['x'] += 1",
    "counter by get": "calls = {«»'x': 5»}\n@task\ndef t(k='x'): calls[k] = calls.get(k, 0) + 1",
    "log": "log = [«»'t'»]\n@task\ndef t(): log.append('t')",
    "log in a lambda": "log = [«»'t'»]\nt = task(lambda: log.append('t') or 1)",
    "log in a helper": "log = [«»'t'»]\ndef note(x): log.append(x)\n@task\ndef t(): note('t')",
    "log handed to a helper": "log = [«»'t'»]\ndef note(to, x): to.append(x)\n@task\ndef t(): note(log, 't')",
    "log as a default": "@task\ndef t(log=[«»'t'»]): log.append('t')",
    "log by partial": "def h(log): log.append('t')\nt = task(partial(h, [«»'t'»]))",
    "logs by key": "logs = {«»'a': [1]»}\n@task\ndef t(k='a'): logs.setdefault(k, []).append(1)",
    "global counter": "n = «0»5»\n@task\ndef t():\n global n\n n += 1",
    "closure counter": "def make(n):\n def t():\n  nonlocal n\n  n += 1\n return task(t)\nt = make(«0»5»)",
    "field counter": "class C:\n def hit(s): s.n += 1\nc = C(); c.n = «0»5»\n@task\ndef t(): c.hit()",
    "class counter": "class C: n = «0»5»; log = [«»1»]\n@task\ndef t():\n C.n += 1\n C.log.append(1)",
    "counter beside a setting": "s = {'n': «0»5», 'on': 1}\n@task\ndef t():\n s['n'] += 1\n return s['on']",
    "counter spelt out": "n = «0»5»\n@task\ndef t():\n global n\n n = n + 1",
    "field counter spelt out": "c = types.SimpleNamespace(n=«0»5»)\n@task\ndef t(): c.n = c.n + 1",
    "log by keyword": "log = [«»'t'»]\ndef note(*, to): to.append(1)\n@task\ndef t(): note(to=log)",
    "bound append": "note = [«»'t'»].append\n@task\ndef t(): note('t')",
    "the shared random generator": "from random import choice, random\n@task\ndef t(): return choice('ab'), random()",
    "docstring under a class decorator": "class D:\n def __init__(s, f): wraps(f)(s)\n def __call__(s): s.__wrapped__()\n@task\n@D\ndef t(): '«a»b»'",
    "name of an error's type": "def h(): '«a»b»'\n@task\ndef t(e=1): return h(), type(e).__name__",
    "set of large tuples": "C = {(word,) * 50 for word in 'abcdefgh'}\n@task\ndef t(): return len(C)",
    "set order": "C = {«'a', 'b', ('c', 1)»('c', 1), 'b', 'a'»}\n@task\ndef t(): return len(C)",
    "set of members": "class E(enum.Enum): A = 1; B = 2\nC = {«E.A, E.B»E.B, E.A»}\n@task\ndef t(): return len(C)",
    "warm cache": "@functools.cache\ndef h(): return 1\n«»h()»\n@task\ndef t(): return h()",
    "tally on a function": "def h(): h.n += 1\nh.n = «0»5»\n@task\ndef t(): h()",
    "warm path": "p = pathlib.Path('a')\n«»str(p), hash(p)»\n@task\ndef t(): return p",
    "copied instance": "class C: pass\nc = C()\n«»import copy; copy.copy(c)»\n@task\ndef t(): return c",
    "lock and event": "l, e = threading.Lock(), threading.Event()\n«»e.set()»\n@task\ndef t():\n with l: e.wait()",
    "lazy for eager": "«»lazy »from mine import h\n@task\ndef t(): return h()\n#mine\ndef h(): return 1",
    "lazy import that fails": "lazy import absent\nN = «1»2»\n@task\ndef t(use=False): return use and absent.h()",
    "logger": "log = logging.getLogger('a')\n«»log.setLevel(1)»\n@task\ndef t(): log.info('a')",
    "environment": "from os import environ\n«»environ['UNRELATED'] = '1'»\n@task\ndef t(): return environ.get('A')",
    "f-strings": "@task\ndef t(w=3): return f'''{w!r:>{w}} {'a'}{w=} {w:{w}.{w}f}''' «'b' 'c'»'bc'»",
    "newer syntax": dedent("""
        T = typing.TypeVar('T')
        class P(typing.Protocol[T]):
            def m(self) -> T: ...
        class D(typing.TypedDict):
            a: int | None
        class B(abc.ABC):
            n: typing.Optional[list[int]] = None
            @abc.abstractmethod
            def m(self): self.x = 1
        class F(enum.IntFlag):
            A = enum.auto()
        class N(typing.NamedTuple):
            a: int = 1
        @dataclass(frozen=True, order=True, slots=True)
        class C:
            p: pathlib.Path = pathlib.Path('a')
        @task
        async def t():«» # comment»
            def inner(*a, k=1, **kw): yield from a
            match {'a': 1}:
                case {'a': n, **rest} if n: return P, D, B, F.A, N(), C(), inner, rest
            try: pass
            except* ValueError as e: print(e)
    """),
}

HEADER = """\
import abc, argparse, collections, contextlib, datetime, enum, functools, logging, operator, pathlib, random, re
import contextvars, importlib, string, sys, threading, types, typing
from dataclasses import dataclass, field
from functools import partial, wraps
from flowing import Flow, task
"""

KEYS = """\
import json, pathlib, sys, types
from flowing import compute_step_key

keys = {}
for folder in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    path = folder / "case.py"
    sys.path.insert(0, str(folder))
    sys.modules.pop("mine", None)
    module = sys.modules["case"] = types.ModuleType("case")
    exec(compile(path.read_text(), str(path) if sys.argv[2] == "source" else "<string>", "exec"), vars(module))
    keys[folder.name] = compute_step_key(module.t, [])
    del sys.argv[3:]
print(json.dumps(keys))
"""

NEEDS_SOURCE = {
    "unread item", "counter by get", "log handed to a helper", "log as a default", "log by partial", "logs by key",
    "field counter", "counter beside a setting", "counter spelt out", "field counter spelt out", "log by keyword",
}  # fmt: skip
"""Without source these rerun, which costs time and is never wrong."""


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    roots = {side: tmp_path_factory.mktemp(side) for side in ("before", "after")}
    for name, case in (CHANGES | SAME).items():
        for side, root in enumerate(roots.values(), 1):
            text, _, mine = re.sub("«(.*?)»(.*?)»", rf"\{side}", case, flags=re.DOTALL).partition("\n#mine\n")
            (root / name).mkdir()
            (root / name / "case.py").write_text(HEADER + text + "\n")
            (root / name / "mine.py").write_text(mine + "\n")
    known = {}

    def compute(side, mode="source", seed=1):
        if (side, mode, seed) not in known:
            env = {**os.environ, "PYTHONHASHSEED": str(seed), "PYTHONPATH": str(Path(flowing.__file__).parents[1])}
            argv = [sys.executable, "-B", "-W", "error", "-c", KEYS, roots[side], mode]
            done = subprocess.run(argv, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            known[side, mode, seed] = json.loads(done.stdout)
        return known[side, mode, seed]

    return compute


@pytest.mark.parametrize("mode", ["source", "bytecode"])
@pytest.mark.parametrize("case", CHANGES)
def test_a_change_gives_another_key(keys, case, mode):
    assert keys("before", mode)[case] != keys("after", mode)[case]


@pytest.mark.parametrize(
    ("case", "mode"),
    [(case, "source") for case in SAME] + [(case, "bytecode") for case in SAME if case not in NEEDS_SOURCE],
)
def test_what_cannot_change_the_result_keeps_the_key(keys, case, mode):
    assert keys("before", mode)[case] == keys("after", mode, seed=2)[case]


@pytest.mark.parametrize("mode", ["source", "bytecode"])
def test_keys_do_not_depend_on_the_hash_seed(keys, mode):
    assert keys("after", mode, seed=1) == keys("after", mode, seed=2)
