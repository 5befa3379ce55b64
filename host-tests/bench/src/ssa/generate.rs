//! Seeded programs: arithmetic, loads, stores, diamonds, loops three deep, and a call every 15
//! instructions with 1 to 8 references live across it. Every result is used.

use fastrand::Rng;

use super::{Block, Exit, FIELDS, Inst, LINKS, Op, Operand, Program, Type, Value};

const NUMBERS: usize = 5;
const MOST_REFERENCES: usize = 8;
const CALL_PERIOD: usize = 15;
const DEEPEST_LOOP: usize = 3;
/// The instructions that share one set of references.
const REGION: usize = 125;

struct Generator {
    rng: Rng,
    program: Program,
    /// The current value of each variable: the numbers, then the references.
    variables: Vec<Value>,
    /// The variables that the current loop may change.
    mutable: Vec<usize>,
    trips: Value,
    depth: usize,
}

/// A program of about `size` instructions.
pub fn generate(size: usize, seed: u64) -> Program {
    let mut g = Generator {
        rng: Rng::with_seed(seed),
        program: Program::default(),
        variables: Vec::new(),
        mutable: Vec::new(),
        trips: 0,
        depth: 0,
    };
    let (root, trips) = (g.value(Type::Ref), g.value(Type::Int));
    g.trips = trips;
    g.open(vec![root, trips]);
    g.variables = (0..NUMBERS).map(|_| g.load(Type::Int, root)).collect();
    g.variables.push(root);
    while g.program.instructions + 2 * NUMBERS < size {
        g.region((size - g.program.instructions).min(REGION));
    }
    let numbers = g.variables[..NUMBERS].to_vec();
    let sum = numbers.into_iter().reduce(|sum, next| g.binary(Op::Xor, sum, Operand::Value(next)));
    g.close(g.current(), Exit::Return(sum.expect("there are numbers")));
    g.program
}

impl Generator {
    fn value(&mut self, ty: Type) -> Value {
        self.program.types.push(ty);
        self.program.types.len() - 1
    }

    fn current(&self) -> usize {
        self.program.blocks.len() - 1
    }

    fn open(&mut self, params: Vec<Value>) -> usize {
        self.program.blocks.push(Block { params, insts: Vec::new(), exit: Exit::Return(0) });
        self.current()
    }

    fn close(&mut self, block: usize, exit: Exit) {
        self.program.instructions += if matches!(exit, Exit::IfBelow { .. }) { 2 } else { 1 };
        self.program.blocks[block].exit = exit;
    }

    fn push(&mut self, inst: Inst) {
        let block = self.current();
        self.program.blocks[block].insts.push(inst);
        self.program.instructions += 1;
    }

    fn binary(&mut self, op: Op, left: Value, right: Operand) -> Value {
        let result = self.value(Type::Int);
        self.push(Inst::Binary { result, op, left, right });
        result
    }

    fn offset(&mut self, ty: Type) -> i32 {
        let words = if ty == Type::Ref { 0..LINKS } else { LINKS..LINKS + FIELDS };
        8 * self.rng.usize(words) as i32
    }

    fn load(&mut self, ty: Type, object: Value) -> Value {
        let (result, offset) = (self.value(ty), self.offset(ty));
        self.push(Inst::Load { result, object, offset });
        result
    }

    fn reference(&mut self) -> Value {
        self.variables[self.rng.usize(NUMBERS..self.variables.len())]
    }

    /// A number other than that of `variable`.
    fn other_number(&mut self, variable: usize) -> Value {
        self.variables[(variable + self.rng.usize(1..NUMBERS)) % NUMBERS]
    }

    fn region(&mut self, size: usize) {
        let end = self.program.instructions + size;
        let extra = self.rng.usize(0..MOST_REFERENCES);
        for _ in 0..extra {
            let object = self.reference();
            let loaded = self.load(Type::Ref, object);
            self.variables.push(loaded);
        }
        self.mutable = (0..self.variables.len()).collect();
        self.sequence(end.saturating_sub(extra));
        for object in self.variables.split_off(NUMBERS + 1) {
            let (value, offset) = (self.other_number(0), self.offset(Type::Int));
            self.push(Inst::Store { value, object, offset });
        }
    }

    /// Statements, until the program has `end` instructions.
    fn sequence(&mut self, end: usize) {
        while let room @ 1.. = end.saturating_sub(self.program.instructions) {
            match self.rng.u32(0..10) {
                0 | 1 if room > 20 && self.depth < DEEPEST_LOOP => {
                    let size = self.rng.usize(room / 2..room - 4);
                    self.repeat(size);
                }
                2 if room > 12 => self.diamond(),
                _ => self.statement(),
            }
        }
    }

    fn statement(&mut self) {
        let variable = self.mutable[self.rng.usize(..self.mutable.len())];
        let (old, object) = (self.variables[variable], self.reference());
        if variable >= NUMBERS {
            self.variables[variable] = self.load(Type::Ref, old);
            return self.arithmetic();
        }
        if self.program.instructions >= CALL_PERIOD * (self.program.safepoints + 1) {
            let result = self.value(Type::Int);
            self.push(Inst::Call { result, object, number: old });
            self.program.safepoints += 1;
            self.variables[variable] = result;
            return;
        }
        match self.rng.u32(0..4) {
            0 => {
                let offset = self.offset(Type::Int);
                self.push(Inst::Store { value: old, object, offset });
            }
            1 => {
                let loaded = self.load(Type::Int, object);
                self.variables[variable] = self.binary(Op::Add, old, Operand::Value(loaded));
            }
            _ => self.arithmetic(),
        }
    }

    /// Mixes one number into another, in a way that loses none of its bits.
    fn arithmetic(&mut self) {
        let variable =
            self.mutable[self.rng.usize(..self.mutable.partition_point(|&it| it < NUMBERS))];
        let (old, other) = (self.variables[variable], self.other_number(variable));
        let mixes = [Op::Add, Op::Sub, Op::Xor][self.rng.usize(..3)];
        let (small, shift) = (self.rng.i64(1..1000) | 1, self.rng.i64(1..32));
        let (op, right) = match self.rng.u32(0..8) {
            0 => (Op::Mul, Operand::Constant(small + 2)),
            1 => (mixes, Operand::Constant(small)),
            2 | 3 => {
                let (op, constant) =
                    [(Op::And, small), (Op::Or, small), (Op::Shl, shift), (Op::Shr, shift)]
                        [self.rng.usize(..4)];
                (mixes, Operand::Value(self.binary(op, other, Operand::Constant(constant))))
            }
            _ => (mixes, Operand::Value(other)),
        };
        self.variables[variable] = self.binary(op, old, right);
    }

    /// Opens a block with a new parameter for each of `variables`.
    fn open_with(&mut self, variables: &[usize]) -> usize {
        for &variable in variables {
            self.variables[variable] = self.value(self.program.types[self.variables[variable]]);
        }
        self.open(self.values_of(variables))
    }

    fn values_of(&self, variables: &[usize]) -> Vec<Value> {
        variables.iter().map(|&variable| self.variables[variable]).collect()
    }

    fn diamond(&mut self) {
        let (head, before) = (self.current(), self.variables.clone());
        let (left, right) = (Operand::Value(before[0]), self.other_number(0));
        let arms = [(); 2].map(|()| {
            self.variables.clone_from(&before);
            let arm = self.open(Vec::new());
            (0..self.rng.usize(1..4)).for_each(|_| self.statement());
            (arm, self.variables.clone())
        });
        let [(then, yes), (otherwise, no)] = &arms;
        let changed: Vec<_> = (0..before.len()).filter(|&it| yes[it] != no[it]).collect();
        let target = self.open_with(&changed);
        self.close(
            head,
            Exit::IfBelow { left, right, then: *then, args: Vec::new(), otherwise: *otherwise },
        );
        for (arm, values) in &arms {
            self.close(
                *arm,
                Exit::Jump { target, args: changed.iter().map(|&it| values[it]).collect() },
            );
        }
    }

    /// A loop that counts down from the function's second argument.
    fn repeat(&mut self, size: usize) {
        let outer = self.mutable.clone();
        let keep = |&variable: &usize| {
            variable == outer[0] || self.rng.u32(0..4) >= if variable < NUMBERS { 1 } else { 2 }
        };
        let carried: Vec<_> = outer.iter().copied().filter(keep).collect();
        let (before, mut args) = (self.current(), self.values_of(&carried));
        let (target, counter) = (self.open_with(&carried), self.value(Type::Int));
        self.program.blocks[target].params.push(counter);
        args.push(self.trips);
        self.close(before, Exit::Jump { target, args });

        self.mutable.clone_from(&carried);
        self.depth += 1;
        self.sequence(self.program.instructions + size);
        self.depth -= 1;
        self.mutable = outer;

        let right = self.binary(Op::Sub, counter, Operand::Constant(1));
        let (latch, mut args) = (self.current(), self.values_of(&carried));
        args.push(right);
        let otherwise = self.open(Vec::new());
        self.close(
            latch,
            Exit::IfBelow { left: Operand::Constant(0), right, then: target, args, otherwise },
        );
    }
}
