//! Arithmetic, in the forms that clang emits and that an optimiser looks for.

use super::{Kind, Writer};
use crate::choices::far;

pub const LOADS: [(&str, usize); 7] =
    [("ldxb", 1), ("ldxh", 2), ("ldxw", 4), ("ldxdw", 8), ("ldxsb", 1), ("ldxsh", 2), ("ldxsw", 4)];
pub const SIZES: [(&str, usize); 4] = [("b", 1), ("h", 2), ("w", 4), ("dw", 8)];
const CONDITIONS: [&str; 11] =
    ["jeq", "jne", "jset", "jgt", "jge", "jlt", "jle", "jsgt", "jsge", "jslt", "jsle"];
const BINARY: [&str; 18] = [
    "add", "add", "add", "sub", "sub", "mul", "div", "sdiv", "mod", "smod", "and", "and", "or",
    "xor", "lsh", "rsh", "arsh", "mov",
];
const UNARY: [&str; 9] =
    ["neg", "neg32", "le16", "le32", "le64", "be16", "be32", "be64", "bswap32"];
const EXTENSIONS: [&str; 6] =
    ["movsx832", "movsx1632", "movsx864", "movsx1664", "movsx3264", "mov32"];

impl Writer {
    pub fn width(&mut self) -> &'static str {
        self.pick(&["", "", "32"])
    }

    pub fn constant(&mut self) -> i32 {
        match self.random.u32(..9) {
            0..3 => self.random.i32(-2..10),
            3 => self.pick(&[31, 32, 33, 63, 64, 127, 128, 255, 256, 0xffff, -128, -129]),
            4 => self.pick(&[i32::MIN, i32::MAX, -1, 0]),
            5 => {
                1i32.wrapping_shl(self.random.u32(..32)).wrapping_sub(self.random.i32(..=1).max(0))
            }
            6 => self.random.i32(-100..1000),
            7 => far(&mut self.random) as i32,
            _ => self.random.i32(..),
        }
    }

    pub fn wide_constant(&mut self) -> i64 {
        match self.random.u32(..6) {
            0 => self.pick(&[i64::MIN, i64::MAX, 0xffff_ffff, 1 << 32, 1 << 31, -1 << 32]),
            1 => self.random.i64(..),
            2 => i64::from(self.constant()) << 32 | self.random.i64(0..8),
            3 => far(&mut self.random),
            _ => self.constant().into(),
        }
    }

    /// Some number into `to`, with no other register changed.
    pub fn number(&mut self, to: u8) {
        match (self.random.u32(..10), self.variable(Kind::Number)) {
            (0, _) => emit!(self, "lddw r{to}, {}", self.wide_constant()),
            (1, _) | (_, None) => emit!(self, "mov{} r{to}, {}", self.width(), self.constant()),
            (_, Some(variable)) => self.read(variable, to),
        }
    }

    /// A constant, or a register that holds a number: a variable's own, or else `spare`.
    pub fn operand(&mut self, spare: u8) -> String {
        match self.variable(Kind::Number) {
            Some(variable) if self.one_in(2) => format!("r{}", self.in_register(variable, spare)),
            _ => self.constant().to_string(),
        }
    }

    /// Changes the number in `r`, using `spare`.
    pub fn step(&mut self, r: u8, spare: u8) {
        let (w, count) = (self.width(), self.random.u32(1..32));
        let rest = if w.is_empty() { 64 } else { 32 } - count + u32::from(self.one_in(8));
        match self.random.u32(..14) {
            0 => emit!(self, "{} r{r}", self.pick(&UNARY)),
            1 => emit!(self, "{} r{r}, r{r}", self.pick(&EXTENSIONS)),
            2 => {
                let count = self.pick(&[32, 32, 32, 48, 56, count]);
                emit!(self, "lsh r{r}, {count}; {} r{r}, {count}", self.pick(&["rsh", "arsh"]));
            }
            3 => {
                emit!(self, "mov r{spare}, r{r}; lsh{w} r{spare}, {count}; rsh{w} r{r}, {rest}");
                emit!(
                    self,
                    "{}{} r{r}, r{spare}",
                    self.pick(&["or", "or", "xor", "add"]),
                    self.width()
                );
            }
            4 => {
                let divisor = self.constant();
                emit!(
                    self,
                    "mov r{spare}, r{r}; div{w} r{spare}, {divisor}; mul{w} r{spare}, {divisor}"
                );
                emit!(self, "sub{w} r{r}, r{spare}");
            }
            5 => {
                let (condition, operand, done) =
                    (self.pick(&CONDITIONS), self.operand(spare), self.label());
                emit!(self, "{condition}{w} r{r}, {operand}, {done}; mov r{r}, {operand}; {done}:");
            }
            6 => emit!(self, "{}{w} r{r}, r{r}", self.pick(&BINARY)),
            _ => emit!(self, "{}{w} r{r}, {}", self.pick(&BINARY), self.operand(spare)),
        }
    }

    /// Jumps to `target` or not, using `r0` and `r1`.
    pub fn branch(&mut self, target: &str) {
        self.number(0);
        if self.one_in(2) {
            emit!(self, "and r0, {}", self.pick(&[1, 3, 7]));
        }
        emit!(self, "{}{} r0, {}, {target}", self.pick(&CONDITIONS), self.width(), self.operand(1));
    }

    /// A number below `bound` into `to`, or a jump to `outside`. A wild one is only nearly so.
    pub fn index(&mut self, to: u8, bound: usize, outside: &str) {
        self.number(to);
        if self.one_in(3) {
            self.step(to, 5);
        }
        let (w, bound) = (self.width(), self.about(bound).max(1));
        let (last, bits) = (bound - 1, bound.ilog2());
        let style = self.random.u32(..8);
        if style >= 3 && self.one_in(2) {
            emit!(self, "smod r{to}, {}", bound + 2);
        }
        match style {
            0 => emit!(self, "and{w} r{to}, {last}"),
            1 => emit!(self, "{}{w} r{to}, {bound}", if self.is_wild() { "smod" } else { "mod" }),
            2 if bits != 0 => {
                emit!(self, "rsh{w} r{to}, {}", if w.is_empty() { 64 } else { 32 } - bits)
            }
            3 => emit!(self, "mov r5, {bound}; jle{w} r5, r{to}, {outside}"),
            4 if self.is_wild() => emit!(self, "jsgt{w} r{to}, {last}, {outside}"),
            4 => emit!(self, "jsgt{w} r{to}, {last}, {outside}; jslt{w} r{to}, 0, {outside}"),
            5 => emit!(self, "jlt{w} r{to}, {bound}, +1; mov r{to}, {last}"),
            // clang compares a zero-extended copy, and then extends the original again.
            6 => emit!(self, "mov r5, r{to}; lsh r5, 32; rsh r5, 32; jgt r5, {last}, {outside}"),
            _ => emit!(self, "jge{w} r{to}, {bound}, {outside}"),
        }
        if (style == 6 || !w.is_empty()) && !self.is_wild() {
            emit!(self, "mov32 r{to}, r{to}");
        }
    }
}
