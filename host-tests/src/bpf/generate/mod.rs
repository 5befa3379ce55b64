//! A seeded generator of eBPF assembly.
//!
//! Random instructions would fault at once and defeat the analysis, so programs are typed: each
//! has a few shapes of object, and its variables and fields have kinds. The analysis can
//! then prove a lot, and has a chance to prove too much. Each program uses its own random subset of
//! the statements (swarm testing). About half are *wild*: now and then they break a rule, or have
//! an instruction changed afterwards.
//!
//! Some reach their objects by way of huge constants. Some have a second entry, `audit`, which
//! reads what the first has left in the globals. A third have Linux's helpers too.
//!
//! Results come from pointers only in ways that do not depend on addresses, except by accident.

/// Appends instructions, which the text separates with `;`.
macro_rules! emit {
    ($writer:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        $writer.lines.extend(text.split("; ").map(String::from));
    }};
}

pub(super) mod boundary;
mod bounds;
mod control;
mod extensions;
mod far;
mod host;
pub(super) mod linux;
mod maps;
mod numbers;
mod pieces;
mod pointers;
mod precision;
mod statements;
pub mod work;

use fastrand::Rng;
use statements::{STATEMENTS, Statement};

use crate::choices::Tape;

/// The bytes that a pointer to `BYTES` reaches at least.
pub const MIN_MEMORY: usize = 64;
/// The shape of the host's memory, which holds only numbers.
const BYTES: usize = 0;
/// The shape of the objects that the host keeps and allocates.
const HOSTED: usize = 1;
/// The bytes of a frame that variables and objects take at most.
const FRAME: usize = 512;
/// How many parameters come in registers, after the depth.
const IN_REGISTERS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Number,
    /// To an object of this shape. In a field it may be null.
    Pointer(usize),
    /// To a function of this signature. In a field it may be null.
    Function(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    Heap,
    /// Some way into a heap object.
    Interior,
    Frame,
    Global,
    Host,
    /// A value of the first map.
    Map,
}

/// An array of structs of 8-byte fields.
struct Shape {
    fields: Vec<Kind>,
    /// A power of two. A heap object may have more.
    elements: usize,
    homes: Vec<Home>,
}

impl Shape {
    fn stride(&self) -> usize {
        8 * self.fields.len()
    }

    fn size(&self) -> usize {
        self.stride() * self.elements
    }
}

/// The parameters come after the depth that is left for calls, in `r1`.
#[derive(Clone)]
struct Signature {
    parameters: Vec<Kind>,
    result: Kind,
    /// What comes back in `r2`, if the result is a pair.
    upper_half: Option<Kind>,
}

/// A large frame is one of the usual size with a gap in it, so that both its ends are used.
#[derive(Clone, Copy, Default)]
struct Frame {
    gap: usize,
    /// How far below `r10` the gap starts.
    above_gap: usize,
}

impl Frame {
    fn size(self) -> usize {
        FRAME + self.gap
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Location {
    Register(u8),
    /// This far below `r10`.
    Slot(usize),
}

#[derive(Clone, Copy)]
struct Variable {
    kind: Kind,
    at: Location,
    /// A loop or the function itself relies on it, so statements only read it.
    is_fixed: bool,
}

/// The function that is being written. Statements use `r0` to `r5` as they like.
#[derive(Default)]
struct Body {
    variables: Vec<Variable>,
    free_registers: Vec<u8>,
    frame: Frame,
    /// Not counting its gap.
    frame_used: usize,
    /// Whether it is between `.function` and `.end`, which `gotox` needs.
    is_declared: bool,
    /// Whether it has stack arguments or returns a pair.
    uses_callers_area: bool,
    /// The entry's memory and its length.
    memory: Option<(Variable, Variable)>,
    /// The entry's context, if that has a packet.
    context: Option<Variable>,
    /// Whether it has the further fields of [`boundary::HOOK`].
    is_hook: bool,
    /// Whether a tail call comes to it, and whether it is a callback of one of Linux's loops.
    is_target: bool,
    is_round: bool,
    /// The label of its `exit` code.
    end: String,
    nesting: u32,
}

/// The variables that every function starts with.
const DEPTH: usize = 0;
const CHECKSUM: usize = 1;

struct Writer {
    random: Rng,
    lines: Vec<String>,
    labels: u32,
    shapes: Vec<Shape>,
    signatures: Vec<Signature>,
    /// The signature of each function but the entry.
    functions: Vec<usize>,
    statements: Vec<Statement>,
    /// One in this many chances to break a rule is taken. 0 is never.
    wildness: u32,
    /// The same for the chances to go by way of a huge constant.
    farness: u32,
    /// The words of the global `hidden`.
    hidden: Vec<i64>,
    /// The lines of the jump tables.
    tables: Vec<String>,
    /// The size of the global `plain`, which is a whole section of numbers.
    plain_size: i64,
    maps: Vec<maps::Map>,
    /// That of the entry, which decides its context.
    section: &'static str,
    has_linux: bool,
    has_tail_calls: bool,
    rounds: Vec<linux::Round>,
    tape: Option<Tape>,
    body: Body,
}

/// The assembly of program number `seed`.
pub fn program(seed: u64) -> String {
    write(Writer::plan(seed))
}

/// The assembly of a program with the types and globals of number `seed`, and the statements that
/// `tape` chooses.
pub fn program_from(seed: u64, tape: Tape) -> String {
    let statements = STATEMENTS.iter().map(|&(_, statement)| statement).collect();
    write(Writer { statements, tape: Some(tape), ..Writer::plan(seed) })
}

fn write(mut writer: Writer) -> String {
    maps::declare(&mut writer);
    if writer.has_linux {
        linux::declare(&mut writer);
    }
    writer.data();
    let start = writer.lines.len();
    writer.entry();
    (0..writer.functions.len()).for_each(|index| writer.function(index));
    linux::functions(&mut writer);
    if writer.wildness != 0 && writer.one_in(3) {
        (0..writer.random.u32(1..4)).for_each(|_| writer.mutate(start));
    }
    if writer.one_in(2) {
        writer.audit();
    }
    emit!(writer, ".section .rodata.tables");
    writer.lines.append(&mut writer.tables);
    emit!(writer, ".section .data.hidden; hidden:");
    writer.hidden.iter().for_each(|word| writer.lines.push(format!(".quad {word}")));
    writer.lines.join("\n") + "\n"
}

impl Writer {
    fn plan(seed: u64) -> Writer {
        let mut random = Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let share = random.u32(2..9);
        let mut statements = vec![STATEMENTS[0].1];
        for &(weight, statement) in STATEMENTS {
            if random.u32(..10) < share {
                statements.extend(std::iter::repeat_n(statement, weight));
            }
        }
        let wildness = [0, 0, 0, 200, 50, 12][random.usize(..6)];
        let (farness, plain_size) = ([0, 16, 4, 2][random.usize(..4)], random.i64(8..80));
        let has_linux = random.u32(..3) == 0;
        let (lines, shapes, signatures, functions, maps, body) = Default::default();
        let mut writer = Writer {
            random,
            lines,
            labels: 0,
            shapes,
            signatures,
            functions,
            statements,
            wildness,
            farness,
            hidden: vec![0],
            tables: Vec::new(),
            plain_size,
            maps,
            section: ".text",
            has_linux,
            has_tail_calls: false,
            rounds: Vec::new(),
            tape: None,
            body,
        };
        writer.plan_types();
        writer
    }

    fn plan_types(&mut self) {
        let (shapes, signatures) = (self.random.usize(2..5), self.random.usize(..3));
        let kind = |random: &mut Rng| match random.u32(..9) {
            0..4 => Kind::Pointer(random.usize(..shapes)),
            4 if signatures != 0 => Kind::Function(random.usize(..signatures)),
            _ => Kind::Number,
        };
        for shape in 0..shapes {
            let (fields, elements) = match shape {
                BYTES => (vec![Kind::Number], MIN_MEMORY / 8),
                _ => {
                    let fields =
                        (0..self.random.u32(1..5)).map(|_| kind(&mut self.random)).collect();
                    (fields, self.pick(&[1, 1, 2, 4]))
                }
            };
            let homes = self.plan_homes(shape);
            self.shapes.push(Shape { fields, elements, homes });
        }
        for signature in 0..signatures {
            let count = if self.one_in(4) { 5..9 } else { 0..5 };
            let parameters = (0..self.random.u32(count)).map(|_| kind(&mut self.random)).collect();
            let upper_half = self.one_in(4).then(|| kind(&mut self.random));
            let result = kind(&mut self.random);
            self.signatures.push(Signature { parameters, result, upper_half });
            self.functions.extend(std::iter::repeat_n(signature, self.random.usize(1..3)));
        }
    }

    /// Most shapes have one home, which lets the analysis choose the cheapest forms.
    fn plan_homes(&mut self, shape: usize) -> Vec<Home> {
        use Home::*;
        let homes: &[Home] = match shape {
            BYTES => &[Host, Host, Host, Map, Map, Heap, Frame, Global, Interior],
            HOSTED => &[Heap, Heap, Heap, Heap, Frame, Global, Interior, Host],
            _ => &[Heap, Heap, Heap, Frame, Frame, Global, Interior],
        };
        (0..self.pick(&[1, 1, 1, 2, 3])).map(|_| self.pick(homes)).collect()
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(..chances) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// Whether to break a rule here.
    fn is_wild(&mut self) -> bool {
        self.wildness != 0 && self.one_in(self.wildness)
    }

    /// Whether to go by way of a huge constant here.
    fn is_far(&mut self) -> bool {
        self.farness != 0 && self.one_in(self.farness)
    }

    /// `value`, or in a wild moment one near it.
    fn about(&mut self, value: usize) -> i64 {
        value as i64 + if self.is_wild() { self.pick(&[-8, -4, -1, 1, 1, 4, 8, 8, 64]) } else { 0 }
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!("L{}", self.labels)
    }

    fn any_shape(&mut self) -> usize {
        self.random.usize(..self.shapes.len())
    }

    fn any_function(&mut self, signature: usize) -> usize {
        let fitting = (0..self.functions.len()).filter(|&f| self.functions[f] == signature);
        self.pick(&fitting.collect::<Vec<_>>())
    }

    /// Two global objects of each shape, tables of constants and of globals, and where checksums go.
    fn data(&mut self) {
        emit!(self, ".rodata; constants:");
        (0..MIN_MEMORY / 8).for_each(|_| emit!(self, ".quad {}", self.wide_constant()));
        emit!(self, ".section .rodata.globals; globals:");
        (0..self.shapes.len()).for_each(|shape| emit!(self, ".quad g{shape}_1"));
        emit!(self, ".section .bss.total; total:; .zero 8; context:; .zero 8; packet:; .zero 8");
        emit!(self, ".section .bss.key; key:; .zero 16");
        emit!(self, ".section .bss.spare_key; spare_key:; .zero 16");
        emit!(self, ".section .bss.plain; plain:; .zero {}", self.plain_size);
        let is_one_section = self.one_in(2);
        for (shape, copy) in (0..self.shapes.len()).flat_map(|shape| [(shape, 0), (shape, 1)]) {
            emit!(
                self,
                ".section .data.{}; g{shape}_{copy}:",
                if is_one_section { 0 } else { shape }
            );
            for field in self.shapes[shape].fields.repeat(self.shapes[shape].elements) {
                let value = match field {
                    Kind::Number => self.wide_constant().to_string(),
                    _ if self.one_in(2) => "0".into(),
                    Kind::Function(signature) => format!("f{}", self.any_function(signature)),
                    Kind::Pointer(to) if self.shapes[to].homes.contains(&Home::Global) => {
                        format!("g{to}_0")
                    }
                    Kind::Pointer(_) => "0".into(),
                };
                emit!(self, ".quad {value}");
            }
        }
    }

    /// Room in the frame, as its distance below `r10`.
    fn reserve(&mut self, bytes: usize, limit: usize) -> Option<usize> {
        let below = Some(self.body.frame_used + bytes).filter(|&below| below <= limit)?;
        self.body.frame_used = below;
        let Frame { gap, above_gap } = self.body.frame;
        Some(if below > above_gap { below + gap } else { below })
    }

    /// A new variable that holds the register `from`.
    fn declare(&mut self, kind: Kind, from: u8, is_fixed: bool) -> Variable {
        let register = if self.one_in(3) { None } else { self.body.free_registers.pop() };
        let at = match register {
            Some(register) => Location::Register(register),
            None => Location::Slot(self.reserve(8, FRAME).unwrap_or(self.body.frame.size())),
        };
        let variable = Variable { kind, at, is_fixed };
        self.body.variables.push(variable);
        self.write(variable, from);
        variable
    }

    /// A variable that no statement finds, for a pointer that is outside its object.
    fn declare_hidden(&mut self, from: u8) -> Variable {
        self.declare(Kind::Number, from, true);
        self.body.variables.pop().expect("it was just declared")
    }

    fn read(&mut self, variable: Variable, to: u8) {
        match variable.at {
            Location::Register(register) => emit!(self, "mov r{to}, r{register}"),
            Location::Slot(below) => emit!(self, "ldxdw r{to}, [r10-{below}]"),
        }
    }

    /// The register that holds `variable`: its own, or else `spare`.
    fn in_register(&mut self, variable: Variable, spare: u8) -> u8 {
        if let Location::Register(register) = variable.at {
            return register;
        }
        self.read(variable, spare);
        spare
    }

    fn write(&mut self, variable: Variable, from: u8) {
        match variable.at {
            Location::Register(register) if register == from => {}
            Location::Register(register) => emit!(self, "mov r{register}, r{from}"),
            Location::Slot(below) => emit!(self, "stxdw [r10-{below}], r{from}"),
        }
    }

    fn find(&mut self, accept: impl Fn(&Variable) -> bool) -> Option<Variable> {
        let found: Vec<_> = self.body.variables.iter().copied().filter(accept).collect();
        self.random.choice(found)
    }

    /// A variable of `kind`, or in a wild moment of any.
    fn variable(&mut self, kind: Kind) -> Option<Variable> {
        let is_wild = self.is_wild() && self.one_in(2);
        self.find(|variable| is_wild || variable.kind == kind)
    }

    /// Puts the register `from` in an old or a new variable.
    fn assign(&mut self, kind: Kind, from: u8) {
        let checksum = self.body.variables[CHECKSUM].at;
        match self.find(|v| v.kind == kind && !v.is_fixed && v.at != checksum) {
            Some(variable) if !self.one_in(4) => self.write(variable, from),
            _ => drop(self.declare(kind, from, false)),
        }
    }

    /// Mixes the register `from`, which is not `r5`, into the checksum.
    fn observe(&mut self, from: u8) {
        let checksum = self.body.variables[CHECKSUM];
        let register = self.in_register(checksum, 5);
        emit!(self, "mul r{register}, 31; add r{register}, r{from}");
        self.write(checksum, register);
    }

    /// Runs `inside`, and then frees the variables that it declared for others to reuse.
    fn scope(&mut self, inside: impl FnOnce(&mut Writer)) {
        let (variables, registers) = (self.body.variables.len(), self.body.free_registers.clone());
        let frame_used = self.body.frame_used;
        self.body.nesting += 1;
        inside(self);
        self.body.nesting -= 1;
        // A pointer to a local object may outlive its scope, so such room is not given out again.
        let slots =
            self.body.variables.drain(variables..).filter(|v| matches!(v.at, Location::Slot(_)));
        if frame_used + 8 * slots.count() == self.body.frame_used {
            self.body.frame_used = frame_used;
        }
        self.body.free_registers = registers;
    }

    fn block(&mut self, most: u32) {
        for _ in 0..self.random.u32(1..=most) {
            let statement = match &mut self.tape {
                Some(tape) => tape.choose(&mut self.random, &self.statements),
                None => self.random.choice(&self.statements).copied(),
            };
            let Some(statement) = statement else { return };
            statement(self);
        }
    }

    fn begin(&mut self, name: &str, returns_pair: bool) {
        let mut free_registers = vec![6, 7, 8, 9];
        self.random.shuffle(&mut free_registers);
        self.body = Body { free_registers, end: self.label(), ..Body::default() };
        // The differential tests look for the label of `audit`.
        self.body.is_declared = returns_pair || name != "audit" && !self.one_in(3);
        if !self.body.is_declared {
            return emit!(self, "{name}:");
        }
        let gap = self.pick(&[0, 0, 0, 0, 0, 0, 8, 64, 512, 3584, 31_744]);
        self.body.frame = Frame { gap, above_gap: 8 * self.random.usize(..16) };
        let pair = if returns_pair { ", pair" } else { "" };
        emit!(self, ".function {name}, frame {}{pair}", self.body.frame.size());
    }

    fn entry(&mut self) {
        self.section = match self.random.u32(..32) {
            24.. if self.has_linux => "xdp",
            0..6 => "xdp",
            6..11 => boundary::HOOK,
            11 => boundary::TAP,
            12..14 => boundary::REGISTERS,
            _ => ".text",
        };
        emit!(self, ".section {}", self.section);
        self.program_function("entry", false);
    }

    /// Writes the entry, or a function that gets the same context from a tail call.
    fn program_function(&mut self, name: &str, is_target: bool) {
        let section = self.section;
        self.begin(name, false);
        self.body.is_target = is_target;
        self.body.is_hook = [boundary::HOOK, boundary::TAP].contains(&section);
        if self.body.is_hook || section == "xdp" {
            self.body.context = Some(self.declare_hidden(1));
            emit!(self, "ldxw r2, [r1+4]; ldxw r1, [r1+{}]; sub r2, r1", self.pick(&[0, 8]));
        }
        emit!(self, "mov r3, {}", if is_target { 0 } else { self.random.u32(1..4) });
        self.declare(Kind::Number, 3, true);
        self.declare(Kind::Number, 0, false);
        let memory = self.declare(Kind::Pointer(BYTES), 1, true);
        self.body.memory = Some((memory, self.declare(Kind::Number, 2, true)));
        for _ in 0..2 {
            emit!(
                self,
                "{} r0, [r1+{}]",
                self.pick(&["ldxb", "ldxsb", "ldxw", "ldxdw"]),
                self.random.u32(..56)
            );
            self.declare(Kind::Number, 0, false);
        }
        if !self.one_in(3) {
            // The analysis knows what a global starts with, unless a helper may have written it.
            emit!(self, "lddw r1, hidden; mov r2, 0; call host_fill");
        }
        self.finish(Kind::Number, None, if is_target { 5 } else { 24 });
    }

    /// An entry that gives a checksum of the globals, and of the objects that they reach.
    fn audit(&mut self) {
        emit!(self, ".text");
        self.begin("audit", false);
        self.declare(Kind::Number, 0, true);
        emit!(self, "lddw r0, total; ldxdw r0, [r0]");
        let checksum = self.declare(Kind::Number, 0, false);
        emit!(self, "lddw r1, plain; mov r2, {}; call host_sum", self.plain_size);
        self.observe(0);
        for (shape, copy) in (0..self.shapes.len()).flat_map(|shape| [(shape, 0), (shape, 1)]) {
            emit!(self, "lddw r1, g{shape}_{copy}");
            self.inspect_object(shape, 1);
        }
        self.read(checksum, 0);
        emit!(self, "exit");
    }

    fn function(&mut self, index: usize) {
        let Signature { parameters, result, upper_half } =
            self.signatures[self.functions[index]].clone();
        self.begin(&format!("f{index}"), upper_half.is_some());
        self.body.uses_callers_area = upper_half.is_some() || parameters.len() > IN_REGISTERS;
        self.declare(Kind::Number, 1, true);
        self.declare(Kind::Number, 0, false);
        for (register, &kind) in (2..).zip(parameters.iter().take(IN_REGISTERS)) {
            self.declare(kind, register, false);
        }
        for (word, &kind) in (1..).zip(parameters.iter().skip(IN_REGISTERS)) {
            let word = word + if self.is_wild() { self.pick(&[1, 8, 70]) } else { 0 };
            emit!(self, "ldxdw r0, [r11+{}]", 8 * word);
            self.declare(kind, 0, false);
        }
        self.finish(result, upper_half, 8);
    }

    /// Writes the statements of a function, and returns or records what its variables reach.
    fn finish(&mut self, result: Kind, upper_half: Option<Kind>, most: u32) {
        self.need(result);
        let upper_half = upper_half.map(|kind| self.need(kind));
        let variables = self.body.variables.len();
        self.block(most);
        for index in CHECKSUM + 1..self.body.variables.len() {
            if !self.one_in(3) {
                self.inspect(self.body.variables[index]);
            }
        }
        // An early return comes here, where only the first variables are sure to be set.
        self.body.variables.truncate(variables);
        emit!(self, "{}:", self.body.end);
        self.read(self.body.variables[CHECKSUM], 0);
        if result != Kind::Number || self.body.memory.is_some() && self.one_in(2) {
            emit!(self, "lddw r1, total; ldxdw r2, [r1]; add r0, r2; stxdw [r1], r0");
        }
        if result != Kind::Number {
            let variable = self.need(result);
            self.read(variable, 0);
        }
        if let Some(variable) = upper_half {
            self.read(variable, 2);
        }
        emit!(self, "exit");
        if self.body.is_declared {
            emit!(self, ".end");
        }
    }

    /// Drops an instruction, repeats one elsewhere, or changes one of its registers.
    fn mutate(&mut self, start: usize) {
        let at = self.random.usize(start..self.lines.len());
        let line = self.lines[at].clone();
        if line.ends_with(':') || line.starts_with('.') || line == "exit" || line.contains('\n') {
            return;
        }
        let registers: Vec<_> = line.match_indices(['r']).map(|(at, _)| at + 1).collect();
        let is_one_digit =
            |&&at: &&usize| line[at..].chars().take_while(char::is_ascii_digit).count() == 1;
        let digit = self.random.choice(registers.iter().filter(is_one_digit).collect::<Vec<_>>());
        match (self.random.u32(..4), digit) {
            (0, _) => drop(self.lines.remove(at)),
            (1, _) | (_, None) => {
                self.lines.insert(at.saturating_sub(self.random.usize(..4)).max(start + 2), line)
            }
            (_, Some(&digit)) => {
                self.lines[at].replace_range(digit..=digit, &self.random.u32(..10).to_string())
            }
        }
    }
}
