"""PTX to C, one statement at a time. Whatever it does not know raises NotImplementedError.

`t` is a PTX type and `d` a destination. Registers are 64-bit slots of the thread, which `runtime.h`
suspends at each barrier and warp instruction.
"""

import re

TYPE = re.compile(r"[busf](8|16|32|64)|bf16|pred")
BINARY = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "rem": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
}
COMPARE = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
MATH = {
    "sqrt": "sqrt({})",
    "rsqrt": "1/sqrt({})",
    "rcp": "1/(f64){}",
    "ex2": "exp2({})",
    "lg2": "log2({})",
    "sin": "sin({})",
    "cos": "cos({})",
    "tanh": "tanh({})",
}
ROUND = {"rzi": "trunc", "rni": "rint", "rmi": "floor", "rpi": "ceil"}
MMA_KINDS = [
    f"sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32"
    for shape, kind in (("m16n8k8", "tf32"), ("m16n8k16", "f16"), ("m16n8k16", "bf16"))
]
WINDOW = {"global": "0", "shared": "SHARED_WINDOW", "local": "LOCAL_WINDOW"}


def bits(t):
    return 1 if t == "pred" else int(re.search(r"\d+", t)[0])


def is_float(t):
    return t.startswith(("f", "bf"))


class Translator:
    def __init__(self, ptx):
        ptx = re.sub(r"//.*|^\s*\.(loc|file)\s.*", "", ptx, flags=re.M)
        entry = re.search(r"\.entry\s+[\w$]+\s*\((.*?)\)([^{]*)\{(.*)\}", ptx, re.S)
        params = re.findall(r"\.param\s+\.(\w+)[^,]*?([\w$]+)\s*(?:,|$)", entry[1].strip())
        self.param_bytes = [bits(t) // 8 for t, _ in params]
        self.params = {name: i for i, (_, name) in enumerate(params)}
        limit = re.search(r"\.maxntid\s+(\d+)", entry[2])
        self.max_threads = int(limit[1]) if limit else 1024
        self.regs, self.symbols, self.size = {}, {}, {"shared": 0, "local": 0}
        self.named_regs = set(
            re.findall(r"\w+", " ".join(re.findall(r"\.reg\s*\.\w+\s+([^%;]+);", ptx)))
        )
        decls = re.findall(r"\.(shared|local)\s+\.align\s+(\d+)\s+\.b8\s+([\w$]+)\[(\d*)\]", ptx)
        for space, align, name, size in sorted(decls, key=lambda d: not d[3]):  # dynamic last
            self.symbols[name] = -(-self.size[space] // int(align)) * int(align)
            self.size[space] = self.symbols[name] + int(size or 0)
        self.statements, code = entry[3].split(";"), []
        for number, text in enumerate(self.statements):
            self.n = number
            m = re.match(r"((?:[\s{}]|[\w$]+:(?!:))*)(?:@(!?%?\w+)\s+)?(\S*)\s*(.*)", text, re.S)
            code += [f"{label}:;" for label in re.findall(r"([\w$]+):", m[1])]
            if not m[3] or m[3].startswith("."):
                continue
            op, *mods = m[3].split(".")
            body = self.instruction(op, mods, re.findall(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+", m[4]))
            if body is None:
                raise NotImplementedError(text.strip())
            code.append(f"if ({self.get(m[2], 'pred') if m[2] else 1}) {{ {body} }}")
        self.source = "\n".join(
            [
                f"enum {{ NREGS = {len(self.regs) + 1}, NLOCAL = {self.size['local'] + 8}, "
                f"NSTATIC = {self.size['shared']} }};",
                '#include "runtime.h"',
                "static void step(void) { u64 *R = T->r; switch (T->pc) { case 0:;",
                *code,
                "} T->state = DONE; }",
            ]
        )

    def raw(self, x):
        if x.startswith("!"):
            return f"!{self.raw(x[1:])}"
        if m := re.fullmatch(r"%(tid|ntid|ctaid|nctaid)\.([xyz])", x):
            return f"{'T->' * (m[1] == 'tid')}{m[1]}[{'xyz'.index(m[2])}]"
        if x in (
            known := {"%laneid": "LANE", "%dynamic_smem_size": "dynamic_bytes", "WARP_SZ": "32"}
        ):
            return known[x]
        if re.fullmatch(r"%([a-z]{1,2}\d+|temp\w*|SPL?)|_", x) or x in self.named_regs:
            return f"R[{self.regs.setdefault(x, len(self.regs))}]"
        if re.fullmatch(r"0[fd][0-9A-Fa-f]+", x):
            return f"0x{x[2:]}ull"
        if re.fullmatch(r"-?(0x[0-9A-Fa-f]+|\d+)U?", x):
            return f"{int(x.rstrip('U'), 0) % 2**64}ull"
        if x in self.symbols:
            return f"{self.symbols[x]}ull"
        raise NotImplementedError(f"operand {x}")

    def get(self, x, t):
        if t == "pred":
            return f"({self.raw(x)} != 0)"
        return f"to_{t}({self.raw(x)})" if is_float(t) else f"({t.replace('b', 'u')}){self.raw(x)}"

    def set(self, x, t, value):
        cast = f"of_{t}" if is_float(t) else "!!" if t == "pred" else f"({t.replace('b', 'u')})"
        return f"{self.raw(x)} = {cast}({value});"

    def address(self, x):
        base, _, offset = x.strip("[] ").partition("+")
        return f"{self.raw(base.strip())} + ({offset or 0})"

    def memory(self, mods, x, size, write):
        space = next((m for m in mods if m in WINDOW), "generic")
        return f"line = {self.n}; void *p = at_{space}({self.address(x)}, {size}, {write});"

    def instruction(self, op, mods, args):
        """C for one instruction, or None if unknown."""
        types = [m for m in mods if TYPE.fullmatch(m)]
        if op in ("mma", "ldmatrix", "shfl", "vote", "bar", "barrier", "cp"):
            return self.collective(op, mods, args)
        if op in ("bra", "ret", "exit", "trap", "membar", "fence"):
            return {
                "bra": f"goto {''.join(args)};",
                "trap": 'fail("trap");',
                "membar": "",
                "fence": "",
            }.get(op, "T->state = DONE; return;")
        if op == "cvt" and mods == ["rn", "bf16x2", "f32"]:
            high, low = (f"of_bf16({self.get(x, 'f32')})" for x in args[1:])
            return self.set(args[0], "u32", f"{high} << 16 | {low}")
        if op == "cvt" and mods == ["rna", "tf32", "f32"]:
            return self.set(args[0], "u32", f"of_tf32({self.get(args[1], 'f32')})")
        if not types or {"cc", "f16x2", "bf16x2", "tf32", "relu", "satfinite", "NaN"} & set(mods):
            return None
        t, d = types[-1], args[0]
        w, signed = bits(t), t[0] == "s"
        word = t if signed else f"u{w}"
        if op in ("ld", "st"):
            if "param" in mods:
                index = self.params.get(args[1].strip("[]"))
                return None if index is None else f"{self.raw(d)} = ({word})params[{index}];"
            regs, where = (args[0], args[1]) if op == "ld" else (args[1], args[0])
            regs = split(regs)
            form = "{r} = (({t}*)p)[{i}];" if op == "ld" else "(({t}*)p)[{i}] = {r};"
            return self.memory(mods, where, len(regs) * w // 8, int(op == "st")) + "".join(
                form.format(r=self.raw(r), t=word, i=i) for i, r in enumerate(regs)
            )
        if op in ("atom", "red"):
            d, where, *values = args if op == "atom" else ["_", *args]
            a, b = self.get(values[0], t), self.get(values[-1], t)
            new = {
                "cas": f"o == {a} ? {b} : o",
                "exch": a,
                "min": f"o < {a} ? o : {a}",
                "max": f"o > {a} ? o : {a}",
                **{k: f"o {BINARY[k]} {a}" for k in ("add", "and", "or", "xor")},
            }.get(mods[-2])
            c = t if t[0] == "f" else word
            return new and (
                self.memory(mods, where, w // 8, 2)
                + f"{c} o = *({c}*)p; *({c}*)p = {new};"
                + self.set(d, t, "o")
            )
        return self.arithmetic(op, mods, args, types)

    def arithmetic(self, op, mods, args, types):
        t, d = types[-1], args[0]
        w, signed = bits(t), t[0] == "s"
        if op == "mov":
            to, of = split(d), split(args[1])
            packed = "|".join(
                f"(u64)(u{max(8, w // len(of))}){self.raw(x)} << {i * w // len(of)}"
                for i, x in enumerate(of)
            )
            return f"u64 v = {packed};" + "".join(
                self.set(x, t if w == 1 else f"u{w // len(to)}", f"v >> {i * w // len(to)}")
                for i, x in enumerate(to)
            )
        if op == "cvta":
            return self.set(
                d, t, f"{self.raw(args[1])} {'-' if 'to' in mods else '+'} {WINDOW[mods[-2]]}"
            )
        a, b, c = [self.get(x, t) for x in [*args[1:], "0", "0"][:3]]
        directed = {"rz", "rm", "rp"} & set(mods)
        if op in ("fma", "add") and t == "f32" and directed:  # as in expf and log1pf
            exact = f"(long double){a} * {b} + {c}" if op == "fma" else f"(long double){a} + {b}"
            fix = {
                "rm": "f > v ? nextafterf(f, -INFINITY) : f",
                "rp": "f < v ? nextafterf(f, INFINITY) : f",
                "rz": "fabs(f) > fabsl(v) ? nextafterf(f, 0) : f",
            }[directed.pop()]
            return f"long double v = {exact}; f32 f = v;" + self.set(d, t, fix)
        if directed or ("sat" in mods and not (op == "cvt" and is_float(types[0]))):
            return None
        if op == "cvt":
            to = types[0]
            a = next((f"{ROUND[m]}({a})" for m in mods if m in ROUND), a)
            if "sat" in mods:
                a = f"clamp({a}, 0, 1)"
            elif is_float(t) and not is_float(to):
                top = 2 ** (bits(to) - (to[0] == "s"))
                bottom = -top if to[0] == "s" else 0
                a = f"{a} >= {top}.0 ? {top - 1}ull : ({to})clamp({a}, {bottom}.0, {top}.0)"
            return self.set(d, to, a)
        if op == "setp" and "|" not in d and len(args) == 3:
            how = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(mods[0], mods[0])
            nan = f"({a} != {a} || {b} != {b})"
            unordered = f"{nan} ||" if how.endswith("u") else f"!{nan} &&"
            test = {"nan": nan, "num": f"!{nan}"}.get(how)
            test = test or f"{unordered} {a} {COMPARE[how[:2]]} {b}"
            return self.set(d, "pred", test)
        if op == "selp":
            return self.set(d, t, f"{self.raw(args[3])} ? {a} : {b}")
        if op in ("mul", "mad") and not is_float(t):
            value = f"({'s' if signed else 'u'}{128 if w == 64 else 64}){a} * {b}"
            value = f"({value} >> {w})" if "hi" in mods else value
            t = f"{t[0]}{2 * w}" if "wide" in mods else t
            return self.set(d, t, value + (f" + {self.get(args[3], t)}" if op == "mad" else ""))
        if op in ("div", "rem") and not is_float(t):
            return f'line = {self.n}; if (!{b}) fail("division by zero");' + self.set(
                d, t, f"(s128){a} {BINARY[op]} {b}"
            )
        if op in BINARY:
            return self.set(d, t, f"{a} {BINARY[op]} {b}")
        if op in MATH:
            return self.set(d, t, MATH[op].format(a))
        if op in ("shl", "shr"):
            by = self.get(args[2], "u32")
            return self.set(
                d,
                t,
                f"{by} >= {w} ? {f'{a} >> {w - 1}' if signed else 0} : "
                f"{a} {'<<' if op == 'shl' else '>>'} {by}",
            )
        if op == "bfi":
            at, n = self.get(args[3], "u8"), self.get(args[4], "u8")
            return f"u64 m = low_mask({n}) << {at};" + self.set(
                d, t, f"({b} & ~m) | ((u64){a} << {at} & m)"
            )
        if op in ("popc", "clz") or (op == "bfind" and not signed):
            zeros = f"__builtin_clzll({a}) - {64 - w}"
            found = zeros if "shiftamt" in mods else f"{w - 1} - ({zeros})"
            return self.set(
                d,
                "u32",
                {
                    "popc": f"__builtin_popcountll({a})",
                    "clz": f"{a} ? {zeros} : {w}",
                    "bfind": f"{a} ? {found} : -1",
                }[op],
            )
        value = {
            "neg": f"-{a}",
            "not": f"!{a}" if w == 1 else f"~{a}",
            "brev": f"reverse_bits({a}, {w})",
            "abs": f"fabs({a})" if is_float(t) else f"{a} < 0 ? -{a} : {a}",
            "min": f"fmin({a}, {b})" if is_float(t) else f"{a} < {b} ? {a} : {b}",
            "max": f"fmax({a}, {b})" if is_float(t) else f"{a} > {b} ? {a} : {b}",
            "fma": f"{'fmaf' if t == 'f32' else 'fma'}({a}, {b}, {c})",
            "copysign": f"copysign({b}, {a})",
            "bfe": None if signed else f"{a} >> (u8){b} & low_mask((u8){c})",
        }.get(op)
        return value and self.set(d, t, value)

    def collective(self, op, mods, args):
        here, wait = f"line = {self.n};", f"WAIT({self.n}, AT_WARP)"
        full = args and f'{here} if ((u32)%s != ~0u) fail("only full warp masks are supported");'
        if op in ("bar", "barrier"):
            if mods[0] == "warp":
                return full % self.raw(args[0]) + wait + "T->warp_epoch++;"
            return (
                f"{here} WAIT({self.n}, AT_BLOCK)" if mods[0] == "sync" and args == ["0"] else None
            )
        if op == "cp" and mods[1] in ("ca", "cg"):
            to, source = map(self.address, args[:2])
            return f"{here} copy_start({to}, {source}, {args[2]}, {self.raw(args[-1])});"
        if op == "cp":
            return {
                "commit_group": "T->group++;",
                "wait_all": here + "T->group++; copy_wait(0);",
                "wait_group": f"{here} copy_wait({''.join(args)});",
            }.get(mods[1])
        if op == "shfl":
            d, _, p = args[0].partition("|")
            b, c = f"(int)({self.raw(args[2])} & 31)", self.raw(args[3])
            j = {
                "up": f"LANE - {b}",
                "down": f"LANE + {b}",
                "bfly": f"LANE ^ {b}",
                "idx": f"(LANE & seg) | ({b} & ~seg)",
            }
            return (
                full % self.raw(args[4]) + f"PUT.x[LANE][0] = {self.raw(args[1])}; {wait}"
                f"int seg = {c} >> 8 & 31, end = (LANE & seg) | ({c} & 31 & ~seg);"
                f"int j = {j[mods[1]]};"
                f"int ok = j {'>=' if mods[1] == 'up' else '<='} end;"
                + self.set(d, "u32", "GOT.x[ok ? j : LANE][0]")
                + self.set(p or "_", "pred", "ok")
            )
        if op == "vote":
            result = {
                "ballot": "v",
                "any": "v != 0",
                "all": "v == ~0u",
                "uni": "v == 0 || v == ~0u",
            }[mods[1]]
            return (
                full % self.raw(args[2]) + f"PUT.x[LANE][0] = {self.get(args[1], 'pred')}; {wait}"
                "u32 v = 0; for (int l = 0; l < 32; l++) v |= GOT.x[l][0] << l;"
                + self.set(args[0], "u32", result)
            )
        if op == "ldmatrix" and "m8n8" in mods and "trans" not in mods:
            regs, row = split(args[0]), self.memory(mods, args[1], 16, 0)
            code = f"if (LANE < {8 * len(regs)}) {{ {row} memcpy(PUT.x[LANE], p, 16); }} {wait}"
            for i, reg in enumerate(regs):
                code += self.set(reg, "u32", f"GOT.x[{8 * i} + (LANE >> 2)][LANE & 3]")
            return code
        if op == "mma" and ".".join(mods) in MMA_KINDS:
            return self.mma(MMA_KINDS.index(".".join(mods)), *map(split, args), here + wait)
        return None

    def mma(self, kind, d, a, b, c, wait):
        g, t, code = "(LANE >> 2)", "(LANE & 3)", ""
        for r in range(4):
            place = f"PUT.a[{g} + {8 * (r & 1)}], {t} + {4 * (r >> 1)}"
            code += f"unpack({place}, {self.raw(a[r])}, {kind});"
        for r in range(2):
            code += f"unpack(PUT.b[{g}], {t} + {4 * r}, {self.raw(b[r])}, {kind});"
        code += wait
        for r in range(4):
            product = f"dot16(GOT.a[{g} + {8 * (r >> 1)}], GOT.b[2 * {t} + {r & 1}])"
            code += f"f32 d{r} = {self.get(c[r], 'f32')} + {product};"
        return code + "".join(self.set(d[r], "f32", f"d{r}") for r in range(4))


def split(operand):
    return [x.strip() for x in operand.strip("{}").split(",")]
