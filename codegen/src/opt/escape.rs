//! Escape analysis and scalar replacement: an object that only the function sees is not allocated.
//!
//! ```text
//! before                                  after
//!     p = call @point(x, y)                   sum = add x, y
//!     a: i64 = load [p]                       branch fits, rest, exit
//!     b: i64 = load [p+8]                 exit cold:
//!     sum = add a, b                          p = call @point(sum, y)
//!     store [p], sum                          r = call @resume() deopt 4 (p)
//!     branch fits, rest, exit                 return r
//! exit cold:
//!     r = call @resume() deopt 4 (p)
//!     return r
//! ```
//!
//! The objects are the results of [constructors](crate::ir::Declaration::constructor). Each field becomes
//! a variable. An *exit* is a cold block that ends the function: one that uses the object makes it anew,
//! from what the variables hold there. No path passes two exits, so the object keeps its identity. Any
//! other use but an access to a whole field, or a look at its tag, lets it escape.
//!
//! An object that is only held by another goes in the next round. Afterwards the calls of constructors
//! that are left are inlined.
//!
//! Needs no operand that is an alias. Guarantees that no load is speculatable if it has changed anything,
//! since an address that was loaded may now be known earlier.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, Packed, Table};

use super::duplicate::most_variables;
use super::{Knowledge, pin_loads, simplify};
use crate::analysis::{Flow, SharedFlow, Unit};
use crate::ir::{
    BinaryOp, Block, CallData, Function, Module, Node, Tags, Type, UnaryOp, Value, Variable,
    Variables,
};
use crate::{gc, inline};

/// How deeply objects may be nested, and still go.
const ROUNDS: usize = 3;
/// The most fields of an object that is replaced, each of which every exit may need.
const MAX_FIELDS: usize = 16;

#[derive(Clone, Copy)]
struct Object {
    call: Value,
    data: CallData,
    /// The offset of its first field.
    start: i64,
    escapes: bool,
    /// That of the first field. The others follow it.
    variable: Packed<Variable>,
    /// The last exit that has made it anew, and the result.
    rebuilt: Option<(Block, Value)>,
}

/// A reference into an object.
#[derive(Clone, Copy)]
struct Pointer {
    object: usize,
    offset: i64,
}

/// How an instruction uses an object that does not escape by it.
enum Use {
    Field(usize),
    Tag,
    /// It makes another [`Pointer`].
    Offset,
    /// It needs the object itself.
    InExit,
}

struct Replacer<'s> {
    objects: ArenaVec<'s, Object>,
    pointers: Table<'s, Value, Option<Pointer>>,
    tags: Tags,
}

#[inline(never)]
pub(crate) fn replace_objects(Unit { f, module, arena, .. }: Unit) -> Fallible {
    let constructs = |callee| module.declaration(callee).constructor.is_some();
    if !f.calls.values().iter().any(|call| call.callee.is_some_and(constructs)) {
        return Ok(());
    }
    let simplified = |f: &mut Function<'_>, arena: &mut Arena<'_>| {
        let analyses = Arena::new(f.memory());
        simplify(f, Knowledge::Local, &SharedFlow::new(f, &analyses), arena)
    };
    for _ in 0..ROUNDS {
        arena.reset();
        if !replace_once(f, module, arena)? {
            break;
        }
        pin_loads(f);
        simplified(f, arena)?;
    }
    inline::inline_constructors(f, module)?;
    gc::note_encoded_references(f, module);
    simplified(f, arena)
}

fn replace_once(f: &mut Function<'_>, module: &Module<'_>, arena: &Arena<'_>) -> Fallible<bool> {
    let flow = Flow::new(f, arena)?;
    let Some(mut room) = most_variables(f, &flow, arena)? else { return Ok(false) };
    let pointers = arena.table(f.value_count(), None)?;
    let mut replacer = Replacer { objects: arena.vec(), pointers, tags: module.tags() };
    for &block in flow.cfg.rpo() {
        for inst in f.insts(block) {
            arena.step()?;
            replacer.survey(f, module, block, inst)?;
        }
        for &arg in f.out_edges(block).flat_map(|edge| f.edge_args(edge)) {
            replacer.pointers[arg].inspect(|it| replacer.objects[it.object].escapes = true);
        }
    }
    let mut variables = Variables::new(f.memory());
    for object in replacer.objects.iter_mut().filter(|object| !object.escapes) {
        let fields = f.operands(object.call);
        object.escapes = fields.len() > room;
        for &field in fields.iter().filter(|_| !object.escapes) {
            let variable = variables.declare(f.ty(field))?;
            (object.variable, room) = (object.variable.get().unwrap_or(variable).into(), room - 1);
        }
    }
    if replacer.objects.iter().all(|object| object.escapes) {
        return Ok(false);
    }
    let mut needless = arena.vec();
    for &block in flow.cfg.rpo() {
        variables.leave_block();
        for &inst in arena.collect(f.insts(block))?.iter() {
            arena.step()?;
            needless.extend(replacer.rewrite(f, &mut variables, block, inst)?.then_some(inst))?;
        }
    }
    for &inst in needless.iter() {
        f.results(inst).chain([inst]).for_each(|value| f.remove(value));
    }
    variables.resolve(f)?;
    f.resolve_aliases();
    Ok(true)
}

fn is_exit(f: &Function<'_>, block: Block) -> bool {
    f.blocks[block].cold && f.out_edges(block).len() == 0
}

impl Replacer<'_> {
    /// Notes what escapes by `inst`, and the pointer that it makes.
    fn survey(
        &mut self,
        f: &Function<'_>,
        module: &Module<'_>,
        block: Block,
        inst: Value,
    ) -> Fallible {
        for (position, &operand) in f.operands(inst).iter().enumerate() {
            let Some(pointer) = self.pointers[operand] else { continue };
            match (self.classify(f, block, inst, position, pointer), f[inst]) {
                (None, _) => self.objects[pointer.object].escapes = true,
                (Some(Use::Offset), Node::Binary { args: [_, by], .. }) => {
                    let offset = pointer.offset.wrapping_add(f.signed_constant_of(by).unwrap_or(0));
                    self.pointers[inst] = Some(Pointer { offset, ..pointer });
                }
                _ => {}
            }
        }
        // Deopt state would be out of date at an exit.
        if let (Node::Call { .. }, Some(call)) = (f[inst], f.call(inst))
            && let Some(start) = call.data.callee.and_then(|it| module.declaration(it).constructor)
            && call.frames.is_empty()
            && call.arguments.len() <= MAX_FIELDS
            && !is_exit(f, block)
        {
            let (data, object) = (*call.data, self.objects.len());
            self.pointers[f.results(inst).at(0)] = Some(Pointer { object, offset: 0 });
            let (variable, rebuilt) = (Packed::NONE, None);
            self.objects.push(Object {
                call: inst,
                data,
                start,
                escapes: false,
                variable,
                rebuilt,
            })?;
        }
        Ok(())
    }

    /// What `inst` does with `pointer`, its operand at `position`, unless the object escapes by that.
    fn classify(
        &self,
        f: &Function<'_>,
        block: Block,
        inst: Value,
        position: usize,
        pointer: Pointer,
    ) -> Option<Use> {
        let Object { call, start, .. } = self.objects[pointer.object];
        let is_base = f.operands(inst)[position] == f.results(call).at(0);
        let (access, offset, ty) = match f[inst] {
            _ if is_exit(f, block) => return is_base.then_some(Use::InExit),
            Node::Load { access, offset, .. } => (access, offset, f.ty(inst)),
            Node::Store { access, args, offset } if position == 0 => {
                (access, offset, f.ty(args[1]))
            }
            Node::Binary { op: BinaryOp::Offset, args } => {
                return f.constant_of(args[1]).map(|_| Use::Offset);
            }
            Node::Unary { op: UnaryOp::RefBits, .. } => {
                return (is_base && self.tags.spare_bits() == 0).then_some(Use::Tag);
            }
            _ => return None,
        };
        let distance = pointer.offset.wrapping_add(offset.into()).wrapping_sub(start) as u64;
        let field = usize::try_from(distance / 8).ok().filter(|_| distance.is_multiple_of(8))?;
        let is_whole = f.ty(*f.operands(call).get(field)?) == ty && access.size() == ty.size();
        (is_whole && !access.is_volatile()).then_some(Use::Field(field))
    }

    fn replaced(&self, value: Value) -> Option<Pointer> {
        self.pointers.get(value).copied()?.filter(|it| !self.objects[it.object].escapes)
    }

    fn variable(&self, object: usize, field: usize) -> Variable {
        let first = self.objects[object].variable.get().expect("it has that field");
        Variable::new(first.index() + field)
    }

    /// Makes `inst` use variables, and says whether it is then needless.
    fn rewrite(
        &mut self,
        f: &mut Function<'_>,
        variables: &mut Variables<'_>,
        block: Block,
        inst: Value,
    ) -> Fallible<bool> {
        if let Some(Pointer { object, .. }) =
            f.results(inst).next().and_then(|it| self.replaced(it))
        {
            for (field, &value) in f.operands(inst).iter().enumerate() {
                variables.set(block, self.variable(object, field), value)?;
            }
            return Ok(true);
        }
        for position in 0..f.operands(inst).len() {
            let Some(pointer) = self.replaced(f.operands(inst)[position]) else { continue };
            let value = match (self.classify(f, block, inst, position, pointer), f[inst]) {
                (Some(Use::InExit), _) => {
                    f.operands_mut(inst)[position] =
                        self.rebuild(f, variables, block, pointer.object)?;
                    continue;
                }
                (Some(Use::Field(field)), Node::Store { args: [_, value], .. }) => {
                    return variables
                        .set(block, self.variable(pointer.object, field), value)
                        .map(|()| true);
                }
                (Some(Use::Field(field)), _) => {
                    variables.get(f, block, self.variable(pointer.object, field))?
                }
                // Any address will do.
                (Some(Use::Tag), _) => f.constant(Type::I64, self.tags.pointer(1 << 32))?,
                _ => return Ok(true),
            };
            f.replace(inst, value);
            break;
        }
        Ok(false)
    }

    /// The object as `exit` has it.
    fn rebuild(
        &mut self,
        f: &mut Function<'_>,
        variables: &mut Variables<'_>,
        exit: Block,
        object: usize,
    ) -> Fallible<Value> {
        let Object { call: original, data, rebuilt, .. } = self.objects[object];
        if let Some((_, result)) = rebuilt.filter(|it| it.0 == exit) {
            return Ok(result);
        }
        let mut fields = [Function::CONTEXT; MAX_FIELDS];
        let fields = &mut fields[..data.arguments as usize];
        for (field, value) in fields.iter_mut().enumerate() {
            *value = variables.get(f, exit, self.variable(object, field))?;
        }
        let node = Node::Call { site: f.calls.push(data)?, args: f.new_list(&[fields])? };
        let call = f.insert(node, Type::Void, f.first(exit).expect("it has a terminator"))?;
        let result = f.create(Node::Result { call, index: 0 }, Type::Ref)?;
        f.set_place(call, f.place_of(original))?;
        self.objects[object].rebuilt = Some((exit, result));
        Ok(result)
    }
}
