//! Making pointers, reaching fields through them, and passing them through arithmetic.

use super::{BYTES, HOSTED, Home, Kind, Variable, Writer, maps};

/// The rest of the frame is kept for variables.
const FRAME_FOR_OBJECTS: usize = 320;

/// A field at `[base + offset]`.
pub struct Field {
    pub kind: Kind,
    base: u8,
    offset: i64,
}

impl Field {
    /// The operand for the byte `skip` of the field.
    pub fn at(&self, skip: usize) -> String {
        format!("[r{}{:+}]", self.base, self.offset + skip as i64)
    }
}

impl Writer {
    /// A variable of `kind`, which is made if there is none. That may change `r0` to `r5`.
    pub fn need(&mut self, kind: Kind) -> Variable {
        self.variable(kind).unwrap_or_else(|| {
            self.fresh(kind);
            self.declare(kind, 0, false)
        })
    }

    /// A new value into `r0`. It may change `r1` to `r5`.
    pub fn fresh(&mut self, kind: Kind) {
        match kind {
            Kind::Number => self.number(0),
            Kind::Function(signature) => emit!(self, "lddw r0, f{}", self.any_function(signature)),
            Kind::Pointer(shape) => self.object(shape),
        }
    }

    fn object(&mut self, shape: usize) {
        let (homes, size) = (self.shapes[shape].homes.clone(), self.shapes[shape].size());
        match (self.pick(&homes), self.body.memory) {
            _ if shape == BYTES && self.is_wild() => emit!(self, "lddw r0, constants"),
            (Home::Heap, _) => self.allocate(shape),
            (Home::Interior, _) => {
                let skip = self.pick(&[8, 8, 16, 24, 4]);
                emit!(
                    self,
                    "mov r1, 1; mov r2, {}; call gc_calloc; add r0, {skip}",
                    self.about(size + skip)
                );
            }
            (Home::Frame, _) => match self.reserve(size, FRAME_FOR_OBJECTS) {
                Some(below) => emit!(self, "mov r0, r10; add r0, -{}", self.about(below).abs()),
                None => self.allocate(shape),
            },
            (Home::Global, _) if self.one_in(4) => {
                emit!(self, "lddw r0, globals; ldxdw r0, [r0+{}]", 8 * shape);
            }
            (Home::Global, _) => emit!(self, "lddw r0, g{shape}_{}", self.random.u32(..2)),
            (Home::Map, _) if !self.maps.is_empty() => {
                let (none, done) = (self.label(), self.label());
                maps::find_or_add(self, 0, &none);
                emit!(self, "ja {done}; {none}:");
                self.allocate(shape);
                emit!(self, "{done}:");
            }
            (Home::Host, _) if shape == HOSTED => emit!(self, "mov r1, {size}; call host_new"),
            (Home::Host, Some((memory, _))) if !self.one_in(4) => self.read(memory, 0),
            (Home::Host | Home::Map, _) => {
                emit!(self, "mov r1, {}; call host_lend", self.random.u32(..2))
            }
        }
    }

    fn allocate(&mut self, shape: usize) {
        let (stride, elements) = (self.shapes[shape].stride(), self.shapes[shape].elements);
        if self.is_far() {
            let count = self.about(elements);
            self.far_number(2, count);
        } else if self.one_in(3) {
            self.number(2);
            emit!(self, "and r2, {}; add r2, {}", self.pick(&[1, 3, 3, 63]), self.about(elements));
        } else {
            emit!(self, "mov r2, {}", self.about(elements));
        }
        emit!(self, "mov r1, {}; call gc_calloc", self.about(stride));
    }

    /// Reaches a field of the object in `pointer`, or jumps to `outside`. It uses `spare`, the
    /// register after it and `r5`.
    pub fn field(&mut self, pointer: Variable, shape: usize, spare: u8, outside: &str) -> Field {
        let (stride, elements) = (self.shapes[shape].stride(), self.shapes[shape].elements);
        let number = self.random.usize(..stride / 8);
        let kind = self.shapes[shape].fields[number];
        let mut offset = self.about(8 * number);
        if elements == 1 && !self.one_in(6) || self.one_in(2) {
            offset += (stride * self.random.usize(..elements)) as i64;
            if self.is_far() {
                self.read(pointer, spare);
                return Field {
                    kind,
                    base: spare,
                    offset: self.displace(spare, spare + 1, offset),
                };
            }
            return Field { kind, base: self.in_register(pointer, spare), offset };
        }
        let (base, index) = (spare, spare + 1);
        self.index(index, elements, outside);
        match stride.is_power_of_two() {
            true => emit!(self, "lsh r{index}, {}", stride.ilog2()),
            false => emit!(self, "mul r{index}, {stride}"),
        }
        // A field may be chosen by a computed offset too.
        if self.shapes[shape].fields.get(number + 1) == Some(&kind) && self.one_in(2) {
            self.number(5);
            emit!(self, "and r5, 8; add r{index}, r5");
        }
        if self.one_in(4) {
            self.as_difference(index);
        }
        self.read(pointer, base);
        if self.one_in(5) {
            let far = self.pick(&[1000, 8000, -8000, 8]);
            emit!(self, "add r{base}, {far}");
            offset -= far;
        }
        match self.one_in(3) {
            true => emit!(self, "add r{index}, r{base}; mov r{base}, r{index}"),
            false => emit!(self, "add r{base}, r{index}"),
        }
        if self.is_far() {
            offset = self.displace(base, index, offset);
        }
        Field { kind, base, offset }
    }

    /// Recomputes `number` as the distance between two pointers into any object, using `r5`. One
    /// of clang's two forms leaves it with that object as its owner.
    fn as_difference(&mut self, number: u8) {
        let Some(other) = self.find(|v| matches!(v.kind, Kind::Pointer(_))) else { return };
        self.read(other, 5);
        emit!(self, "add r{number}, r5");
        match self.one_in(2) {
            true => emit!(self, "sub r{number}, r5"),
            false => emit!(self, "xor r5, -1; add r{number}, r5; add r{number}, 1"),
        }
    }

    /// Takes the pointer in `r0` apart and back together, using `r1` and `r2`.
    pub fn disguise(&mut self) {
        let (key, far) = (self.constant(), self.pick(&[8, 64, 1 << 20, -4096]));
        match self.random.u32(..9) {
            _ if self.is_wild() => {
                let loses_it = [
                    "mul r0, 1",
                    "neg r0; neg r0",
                    "lsh r0, 0",
                    "le64 r0",
                    "mov r1, r0; sub r0, r1",
                ];
                emit!(self, "{}", self.pick(&loses_it));
            }
            0 => emit!(self, "or r0, {}; and r0, -4", self.random.u32(1..4)),
            1 => emit!(self, "xor r0, {key}; xor r0, {key}"),
            2 => emit!(self, "add r0, {far}; sub r0, {far}"),
            3 => emit!(self, "mov r1, r0; xor r1, -1; add r1, r0; add r1, 1; add r0, r1"),
            4 => emit!(self, "mov r1, r0; rsh r1, 32; lsh r1, 32; mov32 r0, r0; or r0, r1"),
            5 => emit!(self, "mov r1, {key}; sub r1, r0; add r1, r0; sub r1, {key}; add r0, r1"),
            6 => {
                emit!(self, "mov r1, r0; mul r1, 1; mov r2, r0; sub r2, r1; add r1, r2; mov r0, r1")
            }
            7 => emit!(self, "mov r1, 0; or r1, r0; and r0, r1"),
            _ => {
                self.number(1);
                emit!(self, "add r0, r1; sub r0, r1");
            }
        }
    }

    /// Mixes a variable into the checksum, or what it points at.
    pub fn inspect(&mut self, variable: Variable) {
        match variable.kind {
            Kind::Number => {
                let register = self.in_register(variable, 0);
                self.observe(register);
            }
            Kind::Pointer(shape) => {
                self.read(variable, 1);
                self.inspect_object(shape, 1);
            }
            Kind::Function(_) => {}
        }
    }

    /// The object is in `base`, and those that it points at go in the next register.
    pub fn inspect_object(&mut self, shape: usize, base: u8) {
        let start = self.shapes[shape].stride() * self.random.usize(..self.shapes[shape].elements);
        for (offset, kind) in (start..).step_by(8).zip(self.shapes[shape].fields.clone()) {
            match kind {
                Kind::Number => {
                    emit!(self, "ldxdw r0, [r{base}+{offset}]");
                    self.observe(0);
                }
                Kind::Pointer(to) if base < 3 && self.one_in(base.into()) => {
                    let (next, done) = (base + 1, self.label());
                    emit!(self, "ldxdw r{next}, [r{base}+{offset}]; jeq r{next}, 0, {done}");
                    self.inspect_object(to, next);
                    emit!(self, "{done}:");
                }
                _ => {}
            }
        }
    }
}
