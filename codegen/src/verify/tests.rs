use std::format;

use allocator_api2::alloc::Global;

use super::Problem::{self, *};
use crate::ir::{Builder, CallKind, Declaration, Module, Type};
use crate::text::{Cause, parse};
use crate::{Error, Fallible};

fn problem_in(text: &str) -> Option<Problem> {
    parse(text, &Global).err().map(|error| match error.cause() {
        Cause::Invalid(problem) => problem,
        _ => panic!("{error} in\n{text}"),
    })
}

#[test]
fn each_rule_for_a_body_is_enforced() {
    let count = |expected, found| WrongCount { expected, found };
    let wrong = |expected, found| WrongType { expected, found };
    let bodies = [
        ("y = add p, p", Unsupported(Type::Ref)),
        ("y = offset p, w", wrong(Type::I64, Type::I32)),
        ("y = zext x", Unsupported(Type::I64)),
        ("y = lt p, p", Unsupported(Type::Ref)),
        ("y = select p, x, x", Unsupported(Type::Ref)),
        ("y = select w, x, p", wrong(Type::I64, Type::Ref)),
        ("y: i32 = load.64 [p]", BadWidth),
        ("store.32 [x], p", BadWidth),
        ("store [w], x", Unsupported(Type::I32)),
        ("store [x], 1:ref2", BadConstant),
        ("y = atomic add [x], p", Unsupported(Type::Ref)),
        ("y = cmpxchg [x], w, x", wrong(Type::I64, Type::I32)),
        ("guard w, fault 1 (x, x, x)", TooManyDetails),
        ("fault 1 (1.0)\nb:", Unsupported(Type::F64)),
        ("call @leaf(x)", count(0, 1)),
        ("call @leaf() statepoint", LeafStatepoint),
        ("call w() as ()", wrong(Type::I64, Type::I32)),
        ("call x() as () -> i64, i64, i64, i64, i64", TooManyResults),
        ("invoke @leaf() to a unwind b\na:\nreturn\nb(t: i64):", LeafStatepoint),
        ("invoke @host() to a unwind b\na:\nreturn\nb(t: i32):", Unsupported(Type::I32)),
        ("invoke @host() to a unwind b\na(r: i64):\nreturn\nb(t: ref):", count(0, 1)),
        ("invoke @host() to a unwind b\nb(t: ref):\njump a\na:", SharedInvokeTarget),
        ("jump a(x)\na(y: i32):", wrong(Type::I32, Type::I64)),
        ("jump a\na:\nb:", EmptyTarget),
        ("poll\nb:", NoTerminator),
        ("start:\njump start\nb:", EdgeToEntry),
        ("return x\nb:", count(0, 1)),
        ("y = neg z\nz: i64 = neg x", NotDominated),
        ("branch w, a, b\na:\ny = neg x\njump b\nb:\nz = neg y", NotDominated),
        ("jump a(y)\na(y: i64):", NotDominated),
        ("slot $s size 8 align 3", BadAlignment),
        ("slot $s size 8 roots 2", BadRoots),
        ("slot $s size 0xffffffff", TooManySlotBytes),
    ];
    for (body, problem) in bodies {
        let head = "import @leaf() leaf\nimport @host() host\nfunc @f(x: i64, w: i32, p: ref)";
        assert_eq!(problem_in(&format!("{head} {{\n{body}\nreturn\n}}")), Some(problem), "{body}");
    }
}

/// The rules check an operand's scope only if they look at it. Each `#` here stands for an operand.
#[test]
fn every_operand_must_be_in_scope() {
    let instructions = [
        "y = neg #",
        "y = add #, #",
        "y = lt #, #",
        "y = add_overflows #, #",
        "y = select #, #, #",
        "y: i64 = load [#]",
        "store [#], #",
        "y = atomic add [#], #",
        "y = cmpxchg [#], #, #",
        "call #(#) as (i64) deopt 1 (#, #)",
        "poll deopt 1 (#, #)",
        "guard #, fault 1 (#, #)",
        "y = bounds #, 1, #, fault 1 (#, #)",
        "y = mask #, 1, #",
        "jump a(#)\na(y: i64):",
        "branch #, a(#), a(#)\na(y: i64):",
        "switch #, [a(#)], a(#)\na(y: i64):",
        "invoke #(#) as (i64) deopt 1 (#) to a unwind b\na:\nreturn x\nb(t: i64):",
        "fault 1 (#, #)\na:",
        "return #\na:",
    ];
    for instruction in instructions {
        // `z` is defined by then, but in a block that does not dominate the use.
        let verdict = |body: &str| {
            let head =
                "func @f(x: i64) -> i64 {\nbranch x, one, two\none:\nz = neg x\njump two\ntwo:";
            problem_in(&format!("{head}\n{}\nreturn x\n}}", body.replace('#', "x")))
        };
        assert_eq!(verdict(instruction), None, "{instruction}");
        for (at, _) in instruction.match_indices('#') {
            let body = format!("{}z{}", &instruction[..at], &instruction[at + 1..]);
            assert_eq!(verdict(&body), Some(NotDominated), "{body}");
        }
    }
}

#[test]
fn each_rule_for_a_declaration_is_enforced() {
    let many = format!("import @f({})", "i64,".repeat(super::limits::PARAMS + 1));
    let modules = [
        ("func @f() host {\nreturn\n}", HostWithBody),
        ("func @f() leaf {\npoll\nreturn\n}", SafepointInLeaf),
        ("func @f() {\n}", NoTerminator),
        ("strategy s poll @p\nimport @p() gc s", BadPoll),
        ("import @f(memory 65537)", TooMuchInMemory),
        (&many, TooManyParams),
    ];
    for (text, problem) in modules {
        assert_eq!(problem_in(text), Some(problem), "{text}");
    }
}

/// What only a builder can get wrong.
#[test]
fn misuse_of_the_builder_is_reported() {
    type Misuse = fn(&mut Builder<'_, '_>) -> Fallible;
    let cases: [(Misuse, Problem); 3] = [
        (|b| b.ret(&[]), AfterTerminator),
        (|b| b.param(b.entry(), Type::I64).map(drop), WrongCount { expected: 0, found: 1 }),
        (
            |b| {
                let callee = b.module().find("callee").unwrap();
                b.call(callee, &[])?;
                b.module().declaration_mut(callee).kind = CallKind::Host;
                Ok(())
            },
            StaleCall,
        ),
    ];
    for (misuse, problem) in cases {
        let mut module = Module::new(&Global);
        let declaration = Declaration::new(module.add_signature(&[], &[]).unwrap());
        module.declare("callee", declaration).unwrap();
        let function = module.declare("f", declaration).unwrap();
        let mut b = Builder::new(&mut module, function).unwrap();
        misuse(&mut b).and_then(|()| b.ret(&[])).and_then(|()| b.finish()).unwrap();
        let Err(Error::Invalid(invalid)) = super::module(&module) else { panic!("{problem}") };
        assert_eq!((invalid.function(), invalid.problem()), (function, problem));
    }
}
