//! The typing rule of each instruction.

use super::declarations::{has_values, signature};
use super::{Invalid, Problem, Validity, limits, require};
use crate::ir::{Access, Block, CallKind, Function, Module, Node, Param, Type, Value};

pub(super) fn check(module: &Module<'_>, f: &Function<'_>) -> Result<(), Invalid> {
    let is_leaf = module.declaration(f.id).kind == CallKind::Leaf;
    let typing = Typing { module, f, is_leaf };
    let params = module.signature_of(f.id).params().iter().map(|param| param.ty());
    let at = |block, inst| move |problem| Invalid::at(f, block, inst, problem);
    typing.all(f.params(Function::ENTRY), params).map_err(at(Function::ENTRY, None))?;
    f.blocks.ids().try_for_each(|block| {
        let check = |inst| typing.instruction(block, inst).map_err(at(block, Some(inst)));
        f.insts(block).try_for_each(check)
    })
}

struct Typing<'t, 'm, 'f> {
    module: &'t Module<'m>,
    f: &'t Function<'f>,
    is_leaf: bool,
}

impl Typing<'_, '_, '_> {
    fn instruction(&self, block: Block, inst: Value) -> Validity {
        let f = self.f;
        let result = match f[inst] {
            Node::Unary { op, arg } => {
                op.result(f.ty(arg)).ok_or(Problem::Unsupported(f.ty(arg)))?
            }
            Node::Binary { op, args: [left, right] } => {
                self.is(right, op.right_type(f.ty(left)))?;
                op.result(f.ty(left), f.ty(right)).ok_or(Problem::Unsupported(f.ty(left)))?
            }
            Node::Compare { cond, args: [left, right] } => {
                self.is(right, f.ty(left))?;
                self.satisfies(left, |ty| cond.accepts(ty))?;
                Type::I32
            }
            Node::Overflows { args: [left, right], .. } => {
                self.is(right, f.ty(left))?;
                self.satisfies(left, Type::is_int)?;
                Type::I32
            }
            Node::Select { args: [cond, then, otherwise] } => {
                self.satisfies(cond, Type::is_int)?;
                self.is(otherwise, f.ty(then))?;
                f.ty(then)
            }
            Node::Load { access, addr, .. } => {
                has_values(f.ty(inst))?;
                return self.access(access, addr, f.ty(inst), true);
            }
            Node::Atomic { op, access, args: [addr, operand] } => {
                self.satisfies(operand, |ty| op.accepts(ty))?;
                self.access(access, addr, f.ty(operand), false)?;
                f.ty(operand)
            }
            Node::CompareExchange { access, args: [addr, expected, new] } => {
                self.satisfies(new, fits_general_register)?;
                self.is(expected, f.ty(new))?;
                self.access(access, addr, f.ty(new), false)?;
                f.ty(new)
            }
            Node::Bounds { width, .. } | Node::Mask { width, .. } => {
                let (span, details) =
                    f.operands(inst).split_at_checked(2).ok_or(Problem::Corrupt)?;
                self.all(span, [Type::I64; 2].into_iter())?;
                require(width != 0, Problem::BadWidth)?;
                self.details(details)?;
                Type::I64
            }
            _ => self.effect(block, inst).map(|()| Type::Void)?,
        };
        self.is(inst, result)
    }

    fn effect(&self, block: Block, inst: Value) -> Validity {
        let f = self.f;
        require(!self.is_leaf || !f.may_collect(inst), Problem::SafepointInLeaf)?;
        match f[inst] {
            Node::Store { access, args: [addr, value], .. } => {
                self.access(access, addr, f.ty(value), true)
            }
            Node::Call { .. } => self.call_results(inst, self.call(inst)?),
            Node::Invoke { .. } => self.invoke_edges(block, inst, self.call(inst)?),
            Node::Poll { args, .. } => {
                require(args.len() <= limits::DEOPT_VALUES, Problem::TooManyDeoptValues)
            }
            Node::Fence | Node::Unreachable => Ok(()),
            Node::Guard { args, .. } => {
                let (&cond, details) = f.list(args).split_first().ok_or(Problem::Corrupt)?;
                self.satisfies(cond, Type::is_int)?;
                self.details(details)
            }
            Node::Fault { args, .. } => self.details(f.list(args)),
            Node::Return { args } => {
                self.all(f.list(args), self.module.signature_of(f.id).results().iter().copied())
            }
            Node::Jump => self.edges(block),
            Node::Branch { cond: choice } | Node::Switch { index: choice } => {
                self.satisfies(choice, Type::is_int)?;
                self.edges(block)
            }
            _ => Err(Problem::Corrupt),
        }
    }

    fn access(&self, access: Access, addr: Value, ty: Type, may_narrow: bool) -> Validity {
        self.satisfies(addr, |ty| matches!(ty, Type::Ref | Type::I64))?;
        let is_narrowed = may_narrow && ty.is_int() && access.size() < ty.size();
        require(access.size() == ty.size() || is_narrowed, Problem::BadWidth)
    }

    fn details(&self, details: &[Value]) -> Validity {
        require(details.len() <= 2, Problem::TooManyDetails)?;
        details.iter().try_for_each(|&detail| self.satisfies(detail, fits_general_register))
    }

    fn edges(&self, block: Block) -> Validity {
        let f = self.f;
        f.out_edges(block).try_for_each(|edge| {
            let params = f.params(f.edges[edge].to).iter().map(|&param| f.ty(param));
            self.all(f.edge_args(edge), params)
        })
    }

    /// Checks what a call and an invoke have in common, and gives the types of the results.
    fn call(&self, inst: Value) -> Result<&[Type], Problem> {
        let call = self.f.call(inst).ok_or(Problem::Corrupt)?;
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

        let is_leaf = call.data.kind == CallKind::Leaf;
        require(!(is_leaf && call.data.statepoint), Problem::LeafStatepoint)?;
        require(call.deopt.len() <= limits::DEOPT_VALUES, Problem::TooManyDeoptValues)?;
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

    fn call_results(&self, call: Value, types: &[Type]) -> Validity {
        let results = self.f.results(call);
        count(types.len(), results.len())?;
        results.zip(types).zip(0..).try_for_each(|((result, &ty), index)| match self.f[result] {
            Node::Removed | Node::Alias(_) => Ok(()),
            node if node == Node::Result { call, index } => self.is(result, ty),
            _ => Err(Problem::Corrupt),
        })
    }

    fn invoke_edges(&self, block: Block, invoke: Value, results: &[Type]) -> Validity {
        let f = self.f;
        require(f.may_collect(invoke), Problem::LeafStatepoint)?;
        f.out_edges(block).try_for_each(|edge| count(0, f.edge_args(edge).len()))?;
        let [normal, unwind] = [0, 1].map(|i| f.params(f.successor(block, i)));
        self.all(normal, results.iter().copied())?;
        count(1, unwind.len())?;
        self.satisfies(unwind[0], |ty| matches!(ty, Type::I64 | Type::Ref))
    }

    fn all(&self, values: &[Value], types: impl ExactSizeIterator<Item = Type>) -> Validity {
        count(types.len(), values.len())?;
        values.iter().zip(types).try_for_each(|(&value, ty)| self.is(value, ty))
    }

    fn is(&self, value: Value, expected: Type) -> Validity {
        let found = self.f.ty(value);
        require(found == expected, Problem::WrongType { expected, found })
    }

    fn satisfies(&self, value: Value, accepts: impl FnOnce(Type) -> bool) -> Validity {
        let ty = self.f.ty(value);
        require(accepts(ty), Problem::Unsupported(ty))
    }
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
