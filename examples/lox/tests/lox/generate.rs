//! Random programs that end, and that change their ways as they run.
//!
//! Expressions are typed, so that few programs stop at an error. The script goes through some rounds, and
//! many statements only start or stop running in a later one. That is what breaks the JIT's bets.
//!
//! Every function and method takes a depth, which each call lowers, and any value. It returns a number.

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Number,
    Text,
    /// An instance, which has the fields `n`, `s`, `o` and `a` of these four types, and the methods.
    Object,
    Any,
    Function,
}

use Type::*;

const TYPES: [Type; 5] = [Number, Text, Object, Any, Function];
const ROUNDS: usize = 30;
const METHODS: usize = 2;
const FUNCTIONS: usize = 3;
/// Globals that stay the same for some rounds, until a call changes them under its callers.
const SETTINGS: usize = 6;

#[derive(Clone)]
struct Variable {
    name: String,
    ty: Type,
    is_assignable: bool,
}

struct Generator {
    random: Rng,
    variables: Vec<Variable>,
    names: usize,
    classes: usize,
    is_in_function: bool,
    has_super: bool,
}

pub fn program(seed: u64) -> String {
    let mut random = Rng::with_seed(seed);
    // Ten are more than a site tells apart.
    let classes = [1, 2, 4, 10][random.usize(..4)];
    let (is_in_function, has_super) = (false, false);
    Generator { random, variables: Vec::new(), names: 0, classes, is_in_function, has_super }
        .script()
}

impl Generator {
    fn one_of(&mut self, choices: &[&str]) -> String {
        choices[self.random.usize(..choices.len())].into()
    }

    fn add(&mut self, name: &str, ty: Type, is_assignable: bool) {
        self.variables.push(Variable { name: name.into(), ty, is_assignable });
    }

    fn fresh_name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    fn variable(&mut self, ty: Type, is_assigned: bool) -> String {
        let fit =
            self.variables.iter().filter(|it| it.ty == ty && (it.is_assignable || !is_assigned));
        let fit: Vec<_> = fit.collect();
        // The innermost are the likeliest.
        fit[self.random.usize(..fit.len()).max(self.random.usize(..fit.len()))].name.clone()
    }

    fn scoped(&mut self, generate: impl FnOnce(&mut Self) -> String) -> String {
        let outer = (self.variables.len(), self.is_in_function, self.has_super);
        let text = generate(self);
        self.variables.truncate(outer.0);
        (self.is_in_function, self.has_super) = (outer.1, outer.2);
        text
    }

    fn script(&mut self) -> String {
        let mut text = String::from("var round = 0; var d = 3; var turn = 0;\n");
        self.add("round", Number, false);
        (0..SETTINGS).for_each(|index| text += &format!("var k{index} = {index};\n"));
        let globals = [("gn", Number), ("hn", Number), ("gs", Text), ("ga", Any), ("go", Object)];
        globals.iter().for_each(|&(name, ty)| self.add(name, ty, true));
        (0..FUNCTIONS).for_each(|index| self.add(&format!("f{index}"), Function, index == 0));
        for index in 0..FUNCTIONS {
            text += &format!("fun f{index}{}", self.function(2));
        }
        for index in 0..self.classes {
            let parent = (index > 0).then(|| format!("C{}", self.random.usize(..index)));
            text += &self.class(&format!("C{index}"), parent);
        }
        text += "fun any(n) {\n  turn = turn + 1;\n";
        for index in 1..self.classes {
            text += &format!("  if (turn == {index}) return C{index}(n);\n");
        }
        text += "  turn = 0;\n  return C0(n);\n}\n";
        text += "var gn = 1; var hn = 2.5; var gs = \"a\"; var ga = 0; var go = C0(3);\n";
        for ty in TYPES {
            text += &self.declaration(ty, 1);
        }
        let body = self.block(3, 8);
        text + &format!(
            "for (; round < {ROUNDS}; round = round + 1) {body}print gn; print gs; print ga;\n"
        )
    }

    fn class(&mut self, name: &str, parent: Option<String>) -> String {
        let mut text = match (&parent, self.random.u32(..3)) {
            (None, _) => {
                format!(
                    "class {name} {{\ninit(n) {{ this.n = n; this.s = \"b\"; this.o = this; this.a = nil; }}\n"
                )
            }
            (Some(parent), 0) => format!("class {name} < {parent} {{\n"),
            (Some(parent), extra) => {
                format!(
                    "class {name} < {parent} {{\ninit(n) {{ this.x{extra} = n; super.init(n + 1); }}\n"
                )
            }
        };
        for index in 0..METHODS {
            if parent.is_none() || self.random.u32(..3) == 0 {
                text += &self.scoped(|it| {
                    it.add("this", Object, false);
                    it.has_super = parent.is_some();
                    format!("m{index}{}", it.function(1))
                });
            }
        }
        text + "}\n"
    }

    /// Parameters and a body.
    fn function(&mut self, depth: u32) -> String {
        self.scoped(|it| {
            let parameter = it.fresh_name();
            it.add(&parameter, Any, true);
            it.add("d", Number, false);
            it.is_in_function = true;
            let body: String = (0..it.random.u32(..3)).map(|_| it.statement(depth)).collect();
            let (round, [changed, used]) =
                (it.random.usize(..ROUNDS), [(); 2].map(|()| it.random.usize(..SETTINGS)));
            let body = format!("if (round == {round}) k{changed} = k{changed} + 1;\n{body}");
            let result = format!("{} + k{used}", it.expression(Number, 2));
            format!("(d, {parameter}) {{\nif (d < 1) return 1;\n{body}return {result};\n}}\n")
        })
    }

    fn block(&mut self, depth: u32, most: u32) -> String {
        self.scoped(|it| {
            let body: String =
                (0..it.random.u32(most / 2..=most)).map(|_| it.statement(depth)).collect();
            format!("{{\n{body}}}\n")
        })
    }

    fn declaration(&mut self, ty: Type, depth: u32) -> String {
        let (name, value) = (self.fresh_name(), self.expression(ty, depth));
        self.add(&name, ty, true);
        format!("var {name} = {value};\n")
    }

    fn statement(&mut self, depth: u32) -> String {
        let ty = TYPES[self.random.usize(..TYPES.len())];
        let round = self.random.usize(..ROUNDS);
        match self.random.u32(..if depth == 0 { 10 } else { 18 }) {
            0 | 1 => self.declaration(ty, 2),
            2..=4 => format!("{};\n", self.assignment(ty, 2)),
            5 | 6 => format!("print {};\n", self.expression(Any, 2)),
            7 => format!("print {};\n", self.expression(Number, 3)),
            8 => {
                let (name, object) = (self.fresh_name(), self.expression(Object, 1));
                let (field, value) = (self.random.u32(..5), self.expression(Any, 1));
                self.add(&name, Object, false);
                format!(
                    "var {name} = {object};\n{name}.x{field} = {value};\nprint {name}.x{field};\n"
                )
            }
            9 if self.is_in_function => {
                format!("if ({}) return {};\n", self.condition(1), self.expression(Number, 1))
            }
            9 => format!("{};\n", self.expression(Number, 2)),
            10 | 11 => {
                format!(
                    "if (round {} {round}) {}",
                    self.one_of(&[">", "==", "<"]),
                    self.block(depth - 1, 2)
                )
            }
            12 => {
                let condition = self.condition(2);
                format!(
                    "if ({condition}) {} else {}",
                    self.block(depth - 1, 2),
                    self.block(depth - 1, 2)
                )
            }
            13 | 14 => self.scoped(|it| {
                let (i, trips) = (it.fresh_name(), it.random.u32(1..4));
                it.add(&i, Number, false);
                format!(
                    "for (var {i} = 0; {i} < {trips}; {i} = {i} + 1) {}",
                    it.block(depth - 1, 3)
                )
            }),
            15 => {
                let name = self.fresh_name();
                self.add(&name, Function, false);
                format!("fun {name}{}", self.function(depth - 1))
            }
            16 if !self.is_in_function => {
                let (class, object) = (self.fresh_name(), self.fresh_name());
                let parent = format!("C{}", self.random.usize(..self.classes));
                let text = self.class(&class, Some(parent));
                self.add(&object, Object, true);
                format!("{text}var {object} = {class}(2);\n")
            }
            // An error, as a rule.
            17 if self.random.u32(..6) == 0 => {
                let misuse =
                    self.one_of(&[" - 1", " + \"a\"", ".n", ".m0(0)", "(0, 0)", ".x1", " < 2"]);
                format!(
                    "if (round > {}) print ({}){misuse};\n",
                    round.max(20),
                    self.expression(Any, 1)
                )
            }
            _ => format!("{}.m1 = {};\n", self.expression(Object, 1), self.expression(Function, 1)),
        }
    }

    fn field(ty: Type) -> &'static str {
        ["n", "s", "o", "a", "m0"][ty as usize]
    }

    fn assignment(&mut self, ty: Type, depth: u32) -> String {
        let target = match self.random.u32(..3) {
            0 => format!("{}.{}", self.expression(Object, depth / 2), Self::field(ty)),
            _ => self.variable(ty, true),
        };
        format!("{target} = {}", self.expression(ty, depth))
    }

    fn condition(&mut self, depth: u32) -> String {
        let less = depth.saturating_sub(1);
        let ty = TYPES[self.random.usize(..TYPES.len())];
        let (left, operators, right) = match self.random.u32(..if depth == 0 { 4 } else { 7 }) {
            0 | 1 => (Number, &["<", "<=", ">", ">=", "=="][..], Number),
            2 => (ty, &["==", "!="][..], ty),
            3 => (Any, &["==", "!="][..], ty),
            4 => return format!("!{}", self.expression(Any, less)),
            _ => {
                let operator = self.one_of(&["and", "or"]);
                return format!("({} {operator} {})", self.condition(less), self.condition(less));
            }
        };
        let operator = self.one_of(operators);
        format!("({} {operator} {})", self.expression(left, less), self.expression(right, less))
    }

    fn expression(&mut self, ty: Type, depth: u32) -> String {
        let less = depth.saturating_sub(1);
        match (ty, self.random.u32(..if depth == 0 { 4 } else { 14 })) {
            (Number, 0) => self.one_of(&["0", "1", "2", "7", "0.5", "-0", "1000000"]),
            (Text, 0) => self.one_of(&["\"\"", "\"a\"", "\"b\"", "\"ab\"", "\"ba\""]),
            (Any, 0) => self.one_of(&["nil", "true", "false", "clock", "C0", "(0 / 0)"]),
            (Number, 1) if self.random.bool() => format!("k{}", self.random.usize(..SETTINGS)),
            (_, ..4) => self.variable(ty, false),
            (_, 4 | 5) => format!("{}.{}", self.expression(Object, less), Self::field(ty)),
            (_, 6) => format!("({})", self.assignment(ty, less)),
            (_, 7) => {
                let condition = self.condition(less);
                format!(
                    "({condition} and {} or {})",
                    self.expression(ty, less),
                    self.expression(ty, less)
                )
            }
            (Number, 8..=10) => {
                let operator = self.one_of(&["+", "+", "-", "*", "/", "+ -"]);
                format!("({} {operator} {})", self.expression(ty, less), self.expression(ty, less))
            }
            (Number, choice) => {
                let method = self.random.usize(..METHODS);
                let callee = match choice {
                    11 => self.expression(Function, less),
                    12 if self.has_super => format!("super.m{method}"),
                    _ => format!("{}.m{method}", self.expression(Object, less)),
                };
                format!("{callee}(d - 1, {})", self.expression(Any, less))
            }
            // One side is a literal, so that no string keeps doubling.
            (Text, 8..=10) => {
                format!("({} + {})", self.expression(ty, less), self.one_of(&["\"\"", "\"b\""]))
            }
            (Text, _) => format!("(\"a\" + {})", self.expression(ty, less)),
            (Object, 8..=10) => format!("any({})", self.expression(Number, less)),
            (Object, _) => {
                format!("C{}({})", self.random.usize(..self.classes), self.expression(Number, less))
            }
            (Any, 8 | 9) => self.condition(less),
            (Any, _) => {
                let ty = TYPES[self.random.usize(..TYPES.len())];
                self.expression(ty, less)
            }
            (Function, 8) if self.has_super => "super.m1".into(),
            (Function, _) => self.variable(ty, false),
        }
    }
}
