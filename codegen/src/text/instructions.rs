//! Parsing one statement of a body.

use stillpoint_mem::ArenaVec;

use super::Cause;
use super::body::{Body, Term, has_results};
use super::lexer::{Lexer, Parsed};
use super::words::{ACCESS_FLAGS, CALL_KINDS, DEBUG_KINDS, meaning_of, named};
use crate::ir::property::MIXED;
use crate::ir::{
    Access, AliasClass, AtomicOp, BinaryOp, CallData, CallSite, Condition, DebugKind, DebugRecord,
    FrameState, List, Node, OverflowOp, Type, UnaryOp, Value,
};
use crate::verify::Problem;

/// The hint of a place that suggests no type.
const ANY: Type = Type::Void;

/// Reads what follows a mnemonic. It gets the statement, and gives the node with its type.
type Reader = for<'p, 't, 'a> fn(&mut Body<'p, 't, 'a>, &Statement<'t>) -> Parsed<(Node, Type)>;

/// The instructions that the IR's tables of operations do not name.
const READERS: [(&str, Reader); 18] = [
    ("select", |body, statement| body.select(statement.stated)),
    ("load", |body, statement| body.load(statement)),
    ("store", |body, statement| body.store(statement)),
    ("atomic", |body, statement| body.atomic(statement)),
    ("cmpxchg", |body, statement| body.compare_exchange(statement)),
    ("call", |body, _| body.call(false).map(|(site, args)| effect(Node::Call { site, args }))),
    ("invoke", |body, _| body.invoke().map(effect)),
    ("poll", |body, _| body.poll().map(effect)),
    ("fence", |_, _| Ok(effect(Node::Fence))),
    ("unreachable", |_, _| Ok(effect(Node::Unreachable))),
    ("guard", |body, _| body.guard().map(effect)),
    ("bounds", |body, _| Ok((body.bounds()?, Type::I64))),
    ("mask", |body, _| body.span().map(|(width, args)| (Node::Mask { width, args }, Type::I64))),
    ("fault", |body, _| {
        body.fault(&[]).map(|(kind, site, args)| effect(Node::Fault { kind, site, args }))
    }),
    ("jump", |body, _| body.edge().map(|()| effect(Node::Jump))),
    ("branch", |body, _| body.branch().map(effect)),
    ("switch", |body, _| body.switch().map(effect)),
    ("return", |body, _| body.ret().map(effect)),
];

fn effect(node: Node) -> (Node, Type) {
    (node, Type::Void)
}

struct Statement<'t> {
    /// At the mnemonic.
    at: Lexer<'t>,
    /// The stated type of the first result, or else [`ANY`].
    stated: Type,
    /// The access that the width after the mnemonic's dot gives.
    width: Option<Access>,
}

impl<'p, 't> Body<'p, 't, '_> {
    pub fn statement(&mut self) -> Parsed {
        let start = self.line;
        let mut names = self.arena.vec();
        if has_results(start) {
            while names.is_empty() || self.line.eat(",") {
                let name = self.line;
                self.line.take();
                names.push((name, self.line.annotation()?))?;
            }
            self.line.expect("`=`")?;
        }
        let stated = names.first().and_then(|&(_, ty)| ty).unwrap_or(ANY);
        let mut results = self.arena.vec();
        if let Some(kind) = self.line.eat_from(&DEBUG_KINDS) {
            self.debug_record(kind)?;
        } else if self.line.eat("copy") {
            results.push(self.value(stated)?)?;
        } else {
            let (node, ty) = self.instruction(stated)?;
            let inst = self.append(start, node, ty)?;
            if let Node::Call { site, .. } = node {
                let signature = self.items.module.signature(self.f.calls[site].signature);
                for (index, &ty) in (0..).zip(signature.results()) {
                    results.push(self.f.create(Node::Result { call: inst, index }, ty)?)?;
                }
            }
            results.extend((ty != Type::Void).then_some(inst))?;
        }
        self.bind(&names, &results)
    }

    fn bind(&mut self, names: &[(Lexer<'t>, Option<Type>)], results: &[Value]) -> Parsed {
        if let Some((first, _)) = names.first().filter(|_| names.len() != results.len()) {
            let (expected, found) = (results.len() as u16, names.len() as u16);
            return Err(first.error(Cause::Invalid(Problem::WrongCount { expected, found })));
        }
        names.iter().zip(results).try_for_each(|(&(name, stated), &value)| {
            let found = self.f.ty(value);
            match stated.filter(|&stated| stated != found) {
                Some(expected) => {
                    Err(name.error(Cause::Invalid(Problem::WrongType { expected, found })))
                }
                None => self.define(name, value),
            }
        })
    }

    fn instruction(&mut self, stated: Type) -> Parsed<(Node, Type)> {
        let at = self.line;
        let word = self.line.name("an instruction")?;
        if let Some(op) = named(UnaryOp::ALL, UnaryOp::name, word) {
            let arg = self.value(ANY)?;
            let ty = self.f.ty(arg);
            return Ok((Node::Unary { op, arg }, op.result(ty).unwrap_or(ty)));
        }
        if let Some(op) = named(BinaryOp::ALL, BinaryOp::name, word) {
            let args = self.pair(stated, !op.has(MIXED))?;
            let ty = if op == BinaryOp::Pack { Type::Ref2 } else { self.f.ty(args[0]) };
            return Ok((Node::Binary { op, args }, ty));
        }
        if let Some(cond) = named(Condition::ALL, Condition::name, word) {
            return Ok((Node::Compare { cond, args: self.pair(ANY, true)? }, Type::I32));
        }
        if let Some(op) = named(OverflowOp::ALL, OverflowOp::name, word) {
            return Ok((Node::Overflows { op, args: self.pair(ANY, true)? }, Type::I32));
        }
        let unknown = || at.error(Cause::Unknown("instruction"));
        let (mnemonic, width) = match word.split_once('.') {
            Some((mnemonic, bits)) => (mnemonic, Some(width(mnemonic, bits).ok_or_else(unknown)?)),
            None => (word, None),
        };
        meaning_of(&READERS, mnemonic).ok_or_else(unknown)?(self, &Statement { at, stated, width })
    }

    /// Two operands. If they are `alike`, a literal takes the type of the other, or else `hint`.
    fn pair(&mut self, hint: Type, alike: bool) -> Parsed<[Value; 2]> {
        let left = self.operand()?;
        self.line.expect("`,`")?;
        let right = self.operand()?;
        let hint = if alike { self.type_of(right).unwrap_or(hint) } else { ANY };
        let left = self.settle(left, hint)?;
        Ok([left, self.settle(right, if alike { self.f.ty(left) } else { ANY })?])
    }

    fn select(&mut self, stated: Type) -> Parsed<(Node, Type)> {
        let cond = self.value(ANY)?;
        self.line.expect("`,`")?;
        let [then, otherwise] = self.pair(stated, true)?;
        Ok((Node::Select { args: [cond, then, otherwise] }, self.f.ty(then)))
    }

    /// `[base+offset]`
    fn address(&mut self, takes_offset: bool) -> Parsed<(Value, i32)> {
        self.line.expect("`[`")?;
        let base = self.value(ANY)?;
        let (at, mut offset) = (self.line, 0);
        if takes_offset && !self.line.is_at("]") {
            let sign = self.line.eat_from(&[("+", 1), ("-", -1)]).unwrap_or(1);
            offset = sign * self.line.integer::<i128>()?;
        }
        self.line.expect("`]`")?;
        Ok((base, offset.try_into().map_err(|_| at.error(Cause::OutOfRange))?))
    }

    /// The flags and the class that follow an access to a `ty`.
    fn access(&mut self, statement: &Statement<'t>, ty: Type) -> Parsed<Access> {
        let mut access = statement.width.unwrap_or(Access::of(ty));
        loop {
            if let Some(set) = self.line.eat_from(&ACCESS_FLAGS) {
                access = set(access);
            } else if self.line.eat("class") {
                access = access.in_class(AliasClass(self.line.integer()?));
            } else {
                return Ok(access);
            }
        }
    }

    fn load(&mut self, statement: &Statement<'t>) -> Parsed<(Node, Type)> {
        if statement.stated == ANY {
            return Err(statement.at.expected("the result's type, as in `x: i64 = load`"));
        }
        let (addr, offset) = self.address(true)?;
        let access = self.access(statement, statement.stated)?;
        Ok((Node::Load { access, addr, offset }, statement.stated))
    }

    fn store(&mut self, statement: &Statement<'t>) -> Parsed<(Node, Type)> {
        let (addr, offset) = self.address(true)?;
        self.line.expect("`,`")?;
        let value = self.value(ANY)?;
        let access = self.access(statement, self.f.ty(value))?;
        Ok(effect(Node::Store { access, args: [addr, value], offset }))
    }

    fn atomic(&mut self, statement: &Statement<'t>) -> Parsed<(Node, Type)> {
        let op = named(AtomicOp::ALL, AtomicOp::name, self.line.peek());
        let op = op.ok_or_else(|| self.line.expected("`add`, `and`, `or`, `xor` or `xchg`"))?;
        self.line.take();
        let (addr, _) = self.address(false)?;
        self.line.expect("`,`")?;
        let operand = self.value(statement.stated)?;
        let ty = self.f.ty(operand);
        Ok((Node::Atomic { op, access: self.access(statement, ty)?, args: [addr, operand] }, ty))
    }

    fn compare_exchange(&mut self, statement: &Statement<'t>) -> Parsed<(Node, Type)> {
        let (addr, _) = self.address(false)?;
        self.line.expect("`,`")?;
        let [expected, new] = self.pair(statement.stated, true)?;
        let ty = self.f.ty(new);
        let access = self.access(statement, ty)?;
        Ok((Node::CompareExchange { access, args: [addr, expected, new] }, ty))
    }

    /// `(a, b, c)`
    fn operands(&mut self) -> Parsed<ArenaVec<'p, Term<'t>>> {
        let (mut operands, mut is_first) = (self.arena.vec(), true);
        self.line.expect("`(`")?;
        while self.line.has_item("`)`", &mut is_first)? {
            operands.push(self.operand()?)?;
        }
        Ok(operands)
    }

    /// Adds the values in parentheses to `values`, if there are parentheses.
    fn optional_values(
        &mut self,
        values: &mut ArenaVec<'p, Value>,
        hint: &dyn Fn(&Self, usize) -> Option<Type>,
    ) -> Parsed {
        if self.line.is_at("(") {
            for (i, &operand) in self.operands()?.iter().enumerate() {
                values.push(self.settle(operand, hint(self, i).unwrap_or(ANY))?)?;
            }
        }
        Ok(())
    }

    /// `@f(a, b)` or `target(a, b) as (i64, i64) -> i64 host`, then its marks and deopt frames.
    fn call(&mut self, is_invoke: bool) -> Parsed<(CallSite, List)> {
        let at = self.line;
        let (target, arguments) = (self.operand()?, self.operands()?);
        let mut values = self.arena.vec();
        let (callee, signature, kind) = if self.line.eat("as") {
            values.push(self.settle(target, ANY)?)?;
            let signature = self.items.signature(&mut self.line)?;
            (None, signature, self.line.eat_from(&CALL_KINDS).unwrap_or_default())
        } else if at.peek().starts_with('@') {
            let callee = self.items.function(&mut { at })?;
            let declaration = self.items.module.declaration(callee);
            (Some(callee), declaration.signature, declaration.kind)
        } else {
            return Err(self.line.expected("`as` and the signature of the indirect callee"));
        };
        for (i, &argument) in arguments.iter().enumerate() {
            let param = self.items.module.signature(signature).params().get(i);
            values.push(self.settle(argument, param.map_or(ANY, |param| param.ty()))?)?;
        }
        let mut data = CallData::new(callee, signature, kind);
        data.arguments = arguments.len() as u32;
        data.is_tail = self.line.eat("tail");
        data.ends_immutable = self.line.eat("ends_immutable");
        data.statepoint = self.line.eat("statepoint") || self.line.is_at("deopt");
        data.frames = self.deopt_frames(&mut values)?;
        let results = self.items.module.signature(signature).results().len() as u32;
        let site =
            self.f.calls.push(CallData { results: if is_invoke { 0 } else { results }, ..data })?;
        Ok((site, self.f.new_list(&[&values])?))
    }

    /// Any number of `deopt 7 (a, b) live_in`, outermost first.
    fn deopt_frames(&mut self, values: &mut ArenaVec<'p, Value>) -> Parsed<(u32, u32)> {
        let first = self.f.deopt_frames.len() as u32;
        while self.line.eat("deopt") {
            let (id, before) = (self.line.integer()?, values.len());
            self.optional_values(values, &|_, _| None)?;
            let (values, live_in) = ((values.len() - before) as u32, self.line.eat("live_in"));
            self.f.deopt_frames.push(FrameState { id, values, live_in })?;
        }
        Ok((first, self.f.deopt_frames.len() as u32))
    }

    fn poll(&mut self) -> Parsed<Node> {
        let (at, mut values) = (self.line, self.arena.vec());
        let (first_frame, end) = self.deopt_frames(&mut values)?;
        let frames = (end - first_frame).try_into().map_err(|_| at.error(Cause::OutOfRange))?;
        Ok(Node::Poll { frames, first_frame, args: self.f.new_list(&[&values])? })
    }

    fn invoke(&mut self) -> Parsed<Node> {
        let (site, args) = self.call(true)?;
        for keyword in ["`to`", "`unwind`"] {
            self.line.expect(keyword)?;
            self.edge()?;
        }
        Ok(Node::Invoke { site, args })
    }

    /// `cond, fault ...`
    fn guard(&mut self) -> Parsed<Node> {
        let cond = self.value(ANY)?;
        let (kind, site, args) = self.or_fault(&[cond])?;
        Ok(Node::Guard { kind, site, args })
    }

    /// `position, 4, size, fault ...`
    fn bounds(&mut self) -> Parsed<Node> {
        let (width, span) = self.span()?;
        let (kind, site, args) = self.or_fault(&span)?;
        Ok(Node::Bounds { width, kind, site, args })
    }

    /// `position, 4, size`
    fn span(&mut self) -> Parsed<(u8, [Value; 2])> {
        let position = self.value(Type::I64)?;
        self.line.expect("`,`")?;
        let width = self.line.integer()?;
        self.line.expect("`,`")?;
        Ok((width, [position, self.value(Type::I64)?]))
    }

    /// `, fault ...`
    fn or_fault(&mut self, tested: &[Value]) -> Parsed<(u16, u32, List)> {
        self.line.expect("`,`")?;
        self.line.expect("`fault`")?;
        self.fault(tested)
    }

    /// `3 site 7 (a, b)`. The list has the values that are `tested`, and then the details.
    fn fault(&mut self, tested: &[Value]) -> Parsed<(u16, u32, List)> {
        let kind = self.line.integer()?;
        let site = if self.line.eat("site") { self.line.integer()? } else { 0 };
        let mut details = self.arena.vec();
        self.optional_values(&mut details, &|_, _| None)?;
        Ok((kind, site, self.f.new_list(&[tested, &details])?))
    }

    /// `block(a, b)`
    fn edge(&mut self) -> Parsed {
        let to = self.block_name()?;
        let mut args = self.arena.vec();
        self.optional_values(&mut args, &|body, i| {
            body.f.params(to).get(i).map(|&p| body.f.ty(p))
        })?;
        let args = self.f.new_list(&[&args])?;
        self.f.add_edge(self.block, to, args)?;
        Ok(())
    }

    fn branch(&mut self) -> Parsed<Node> {
        let cond = self.value(ANY)?;
        for _ in 0..2 {
            self.line.expect("`,`")?;
            self.edge()?;
        }
        Ok(Node::Branch { cond })
    }

    /// `index, [first, second], default`
    fn switch(&mut self) -> Parsed<Node> {
        let (index, mut is_first) = (self.value(ANY)?, true);
        self.line.expect("`,`")?;
        self.line.expect("`[`")?;
        while self.line.has_item("`]`", &mut is_first)? {
            self.edge()?;
        }
        self.line.expect("`,`")?;
        self.edge().map(|()| Node::Switch { index })
    }

    fn ret(&mut self) -> Parsed<Node> {
        let mut values = self.arena.vec();
        let mut has_more = !self.line.is_over() && !self.line.is_at("!");
        while has_more {
            let hint = self.items.module.signature_of(self.f.id).results().get(values.len());
            values.push(self.value(hint.copied().unwrap_or(ANY))?)?;
            has_more = self.line.eat(",");
        }
        Ok(Node::Return { args: self.f.new_list(&[&values])? })
    }

    /// `variable, value`, where the value may be `undef`.
    fn debug_record(&mut self, kind: DebugKind) -> Parsed {
        let variable = self.line.integer()?;
        self.line.expect("`,`")?;
        let is_gone = self.line.eat("undef");
        let value =
            if is_gone { self.f.create(Node::Removed, Type::I64)? } else { self.value(ANY)? };
        let place = self.place()?;
        Ok(self.f.debug_records.push(DebugRecord::new(kind, variable, value, place))?)
    }
}

/// The access that `load.16` and its like ask for.
fn width(mnemonic: &str, bits: &str) -> Option<Access> {
    let may_narrow = ["load", "store"].iter().any(|word| word.eq_ignore_ascii_case(mnemonic));
    let bits: u32 = bits.parse().ok().filter(|bits| may_narrow && bits % 8 == 0)?;
    Access::sized(bits / 8)
}
