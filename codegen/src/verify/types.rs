//! The typing rule of each instruction.
//!
//! A rule reads an operand's type only through [`Typing::operand`], which also checks that it is in scope. So a
//! rule must look at every operand, even at one that may have any type.

use core::ops::Range;

use stillpoint_mem::Arena;

use super::declarations::{has_values, signature};
use super::scopes::Scopes;
use super::{Invalid, Problem, Validity, limits, require};
use crate::Error;
use crate::ir::{Access, Block, CallKind, Cfg, Function, Module, Node, Param, Type, Value};

pub(super) struct Typing<'t> {
    module: &'t Module<'t>,
    f: &'t Function<'t>,
    cfg: &'t Cfg<'t>,
    scopes: Scopes<'t>,
    is_leaf: bool,
}

impl<'t> Typing<'t> {
    pub fn new(module: &'t Module, f: &'t Function, cfg: &'t Cfg, scopes: Scopes<'t>) -> Self {
        Typing { module, f, cfg, scopes, is_leaf: module.declaration(f.id).kind == CallKind::Leaf }
    }

    /// Checks the instructions of `block`, which dominates `subtree`.
    pub fn block(&mut self, block: Block, subtree: Range<u32>, arena: &Arena) -> Result<(), Error> {
        let (f, last) = (self.f, self.f.terminator(block));
        let at = |inst| move |problem| Error::from(Invalid::at(f, block, inst, problem));
        if block == Function::ENTRY {
            let types = self.module.signature_of(f.id).params().iter().map(|param| param.ty());
            self.params(block, types).map_err(at(None))?;
        }
        self.scopes.subtree = subtree;
        f.params(block).iter().for_each(|&param| self.scopes.define(param));
        let mut previous = None;
        for inst in f.insts(block) {
            arena.step()?;
            require(f.is_linked(inst, block, previous), Problem::Corrupt)
                .map_err(at(Some(inst)))?;
            previous = Some(inst);
            if inst == last {
                require(f.next(last).is_none(), Problem::Corrupt).map_err(at(previous))?;
                return self.terminator(block, last).map_err(at(previous));
            }
            match self.instruction(inst) {
                Err(problem @ Problem::AfterTerminator) => Err(at(f.next(inst))(problem)),
                verdict => verdict.map_err(at(previous)),
            }?;
        }
        Err(at(Some(last))(Problem::Corrupt))
    }

    #[inline(always)]
    fn instruction(&mut self, inst: Value) -> Validity {
        let (f, ty) = (self.f, self.f.ty(inst));
        let result = match f[inst] {
            Node::Unary { op, arg } => {
                let arg = self.operand(arg)?;
                op.result(arg).ok_or(Problem::Unsupported(arg))?
            }
            Node::Binary { op, args: [left, right] } => {
                let left = self.operand(left)?;
                self.is(right, op.right_type(left))?;
                op.result(left, op.right_type(left)).ok_or(Problem::Unsupported(left))?
            }
            Node::Compare { cond, args: [left, right] } => {
                let left = self.operand(left)?;
                self.is(right, left)?;
                require(cond.accepts(left), Problem::Unsupported(left))?;
                Type::I32
            }
            Node::Load { access, addr, .. } => {
                has_values(ty)?;
                self.access(access, addr, ty, true)?;
                ty
            }
            Node::Store { access, args: [addr, value], .. } => {
                let value = self.operand(value)?;
                self.access(access, addr, value, true)?;
                return same(ty, Type::Void);
            }
            _ => match self.rarer_instruction(inst)? {
                Type::Void => return same(ty, Type::Void),
                result => result,
            },
        };
        self.scopes.define(inst);
        same(ty, result)
    }

    /// Gives the type of the result.
    #[inline(never)]
    fn rarer_instruction(&mut self, inst: Value) -> Result<Type, Problem> {
        let f = self.f;
        match f[inst] {
            Node::Overflows { args: [left, right], .. } => {
                let left = self.satisfies(left, Type::is_int)?;
                self.is(right, left).map(|()| Type::I32)
            }
            Node::Select { args: [cond, then, otherwise] } => {
                self.satisfies(cond, Type::is_int)?;
                let then = self.operand(then)?;
                self.is(otherwise, then).map(|()| then)
            }
            Node::Atomic { op, access, args: [addr, operand] } => {
                let operand = self.satisfies(operand, |ty| op.accepts(ty))?;
                self.access(access, addr, operand, false).map(|()| operand)
            }
            Node::CompareExchange { access, args: [addr, expected, new] } => {
                let new = self.satisfies(new, fits_general_register)?;
                self.is(expected, new)?;
                self.access(access, addr, new, false).map(|()| new)
            }
            Node::Bounds { width, .. } | Node::Mask { width, .. } => {
                let (span, details) =
                    f.operands(inst).split_at_checked(2).ok_or(Problem::Corrupt)?;
                self.all(span, [Type::I64; 2].into_iter())?;
                require(width != 0, Problem::BadWidth)?;
                self.details(details).map(|()| Type::I64)
            }
            _ => self.effect(inst).map(|()| Type::Void),
        }
    }

    fn effect(&mut self, inst: Value) -> Validity {
        let f = self.f;
        match f[inst] {
            Node::Call { .. } => {
                let types = self.call(inst)?;
                self.call_results(inst, types)
            }
            Node::Poll { args, .. } => {
                require(!self.is_leaf, Problem::SafepointInLeaf)?;
                self.deopt_values(f.list(args))
            }
            Node::Fence => Ok(()),
            Node::Guard { args, .. } => {
                let (&cond, details) = f.list(args).split_first().ok_or(Problem::Corrupt)?;
                self.satisfies(cond, Type::is_int)?;
                self.details(details)
            }
            node if node.is_terminator() => Err(Problem::AfterTerminator),
            _ => Err(Problem::Corrupt),
        }
    }

    fn terminator(&mut self, block: Block, inst: Value) -> Validity {
        let f = self.f;
        same(f.ty(inst), Type::Void)?;
        match f[inst] {
            Node::Invoke { .. } => {
                let results = self.call(inst)?;
                return self.invoke_edges(block, inst, results);
            }
            Node::Fault { args, .. } => self.details(f.list(args))?,
            Node::Return { args } => {
                self.all(f.list(args), self.module.signature_of(f.id).results().iter().copied())?;
            }
            Node::Branch { cond: choice } | Node::Switch { index: choice } => {
                self.satisfies(choice, Type::is_int)?;
            }
            _ => {}
        }
        f.out_edges(block).try_for_each(|edge| {
            let params = f.params(f.edges[edge].to).iter().map(|&param| f.ty(param));
            self.all(f.edge_args(edge), params)
        })
    }

    #[inline]
    fn access(&mut self, access: Access, addr: Value, ty: Type, may_narrow: bool) -> Validity {
        self.satisfies(addr, |ty| matches!(ty, Type::Ref | Type::I64))?;
        let is_narrowed = may_narrow && ty.is_int() && access.size() < ty.size();
        require(access.size() == ty.size() || is_narrowed, Problem::BadWidth)
    }

    fn details(&mut self, details: &[Value]) -> Validity {
        require(details.len() <= 2, Problem::TooManyDetails)?;
        details
            .iter()
            .try_for_each(|&detail| self.satisfies(detail, fits_general_register).map(drop))
    }

    fn deopt_values(&mut self, values: &[Value]) -> Validity {
        require(values.len() <= limits::DEOPT_VALUES, Problem::TooManyDeoptValues)?;
        values.iter().try_for_each(|&value| self.operand(value).map(drop))
    }

    /// Checks what a call and an invoke have in common, and gives the types of the results.
    fn call(&mut self, inst: Value) -> Result<&'t [Type], Problem> {
        let call = self.f.call(inst).ok_or(Problem::Corrupt)?;
        let is_leaf = call.data.kind == CallKind::Leaf;
        require(is_leaf || !self.is_leaf, Problem::SafepointInLeaf)?;
        if let Some(callee) = call.data.callee {
            require(self.module.has_function(callee), Problem::ForeignId)?;
            let now = self.module.declaration(callee);
            let is_current = now.signature == call.data.signature && now.kind == call.data.kind;
            require(is_current, Problem::StaleCall)?;
        }
        if let Some(target) = call.target {
            signature(self.module, call.data.signature)?;
            self.is(target, Type::I64)?;
        }
        let signature = self.module.signature(call.data.signature);
        self.all(call.arguments, signature.params().iter().map(|param| param.ty()))?;

        require(!(is_leaf && call.data.statepoint), Problem::LeafStatepoint)?;
        self.deopt_values(call.deopt)?;
        let in_frames: usize = call.frames.iter().map(|frame| frame.values as usize).sum();
        let is_mapped = call.data.statepoint || call.frames.is_empty();
        require(in_frames == call.deopt.len() && is_mapped, Problem::Corrupt)?;
        if call.data.is_tail {
            self.tail_call(inst, signature.params())?;
            let is_plain = is_leaf || call.data.kind == CallKind::Compiled;
            require(is_plain && call.frames.is_empty(), Problem::BadTailCall)?;
        }
        Ok(signature.results())
    }

    #[cold]
    fn tail_call(&self, inst: Value, params: &[Param]) -> Validity {
        let f = self.f;
        let next = f.next(inst).filter(|&next| matches!(f[next], Node::Return { .. }));
        let returns = next.is_some_and(|next| f.operands(next).iter().copied().eq(f.results(inst)));
        require(returns, Problem::BadTailCall)?;
        let sse = params.iter().filter(|param| param.ty().is_vector_class()).count();
        let [most_general, most_sse] = limits::TAIL_ARGUMENTS;
        let are_values = params.iter().all(|param| matches!(param, Param::Value(_)));
        let fit = are_values && sse <= most_sse && params.len() - sse <= most_general;
        require(fit, Problem::TailArguments)
    }

    fn call_results(&mut self, call: Value, types: &[Type]) -> Validity {
        let results = self.f.results(call);
        count(types.len(), results.len())?;
        results.zip(types).zip(0..).try_for_each(|((result, &ty), at)| match self.f[result] {
            Node::Removed | Node::Alias(_) => Ok(()),
            Node::Result { call: of, index } if (of, index) == (call, at) => {
                self.scopes.define(result);
                same(self.f.ty(result), ty)
            }
            _ => Err(Problem::Corrupt),
        })
    }

    #[inline(never)]
    fn invoke_edges(&self, block: Block, invoke: Value, results: &[Type]) -> Validity {
        let f = self.f;
        require(f.may_collect(invoke), Problem::LeafStatepoint)?;
        f.out_edges(block).try_for_each(|edge| count(0, f.edge_args(edge).len()))?;
        let [normal, unwind] = [0, 1].map(|i| f.successor(block, i));
        self.params(normal, results.iter().copied())?;
        count(1, f.params(unwind).len())?;
        let thrown = f.ty(f.params(unwind)[0]);
        require(matches!(thrown, Type::I64 | Type::Ref), Problem::Unsupported(thrown))?;
        let is_own = |to| !self.cfg.is_reachable(block) || self.cfg.in_edges(to).len() == 1;
        require(is_own(normal) && is_own(unwind), Problem::SharedInvokeTarget)
    }

    fn params(&self, block: Block, types: impl ExactSizeIterator<Item = Type>) -> Validity {
        let params = self.f.params(block);
        count(types.len(), params.len())?;
        params.iter().zip(types).try_for_each(|(&param, ty)| same(self.f.ty(param), ty))
    }

    /// The type of a value that is in scope.
    #[inline]
    fn operand(&mut self, value: Value) -> Result<Type, Problem> {
        self.scopes.check(self.module, self.f, value).map(|()| self.f.ty(value))
    }

    #[inline]
    fn all(&mut self, values: &[Value], types: impl ExactSizeIterator<Item = Type>) -> Validity {
        count(types.len(), values.len())?;
        values.iter().zip(types).try_for_each(|(&value, ty)| self.is(value, ty))
    }

    #[inline]
    fn is(&mut self, value: Value, expected: Type) -> Validity {
        same(self.operand(value)?, expected)
    }

    #[inline]
    fn satisfies(&mut self, value: Value, accepts: impl Fn(Type) -> bool) -> Result<Type, Problem> {
        let ty = self.operand(value)?;
        require(accepts(ty), Problem::Unsupported(ty)).map(|()| ty)
    }
}

fn same(found: Type, expected: Type) -> Validity {
    require(found == expected, Problem::WrongType { expected, found })
}

fn fits_general_register(ty: Type) -> bool {
    ty.is_int() || ty == Type::Ref
}

fn count(expected: usize, found: usize) -> Validity {
    let short = |count: usize| count.try_into().unwrap_or(u16::MAX);
    require(
        expected == found,
        Problem::WrongCount { expected: short(expected), found: short(found) },
    )
}
