//! The rewrites against the interpreter, on the cross product of edge values.
//!
//! No rule is named here. [`shapes`] lists expressions, each of which must give the same before and
//! after the passes, and [`rules`] tells whether some rule fired on none of them. A rule counts only
//! if some input gives its expression a defined outcome. [`loops`] does the like for counters.

mod compare;
mod expression;
mod loops;
pub(super) mod rules;
mod shapes;

use std::string::ToString;
use std::thread;
use std::vec::Vec;

use allocator_api2::alloc::Global;

use crate::ir::{BinaryOp, Module, Type};
use crate::text;
use compare::{Comparer, optimise};
use expression::{Expr, Node, Premise};
use shapes::{FAMILIES, Family};

fn compare(family: Family, ty: Type, transform: fn(&mut Module<'static>)) -> Comparer {
    let mut comparer = Comparer::new(ty, transform);
    family(&mut comparer);
    comparer
}

#[test]
fn every_rule_fires_and_keeps_every_result() {
    let workers = FAMILIES.into_iter().flat_map(|family| {
        [Type::I32, Type::I64].map(|ty| thread::spawn(move || compare(family, ty, optimise)))
    });
    let mut fired = rules::Fired::new();
    for worker in workers.collect::<Vec<_>>() {
        let comparer = worker.join().unwrap();
        assert!(comparer.mistake.is_none(), "{}", comparer.mistake.unwrap());
        assert!(comparer.evaluations > 1000);
        fired.extend(comparer.fired);
    }
    let missing = rules::missing_from(&fired);
    assert!(missing.is_empty(), "no shape reaches these rules:\n{}", missing.join("\n"));

    fired.pop_first();
    assert_eq!(rules::missing_from(&fired).len(), 1);
}

#[test]
fn a_rule_counts_only_if_its_result_was_compared() {
    let [x, y, z] = [0, 1, 2].map(|index| Expr::new(Type::I32, Node::Param(index)));
    let quotient = x.binary(BinaryOp::UDiv, &y).imm(BinaryOp::Mul, 1);
    let counts = |premise: Premise, input| {
        let mut comparer = Comparer::new(Type::I32, optimise);
        comparer.given(&premise, &[input], [quotient.clone()]);
        !comparer.fired.is_empty()
    };
    assert!(counts(Premise::None, [6, 3, 0]) && counts(Premise::Unless(z.clone()), [6, 3, 0]));
    assert!(!counts(Premise::None, [6, 0, 0]));
    assert!(!counts(Premise::Guard(z.clone()), [6, 3, 0]));
    assert!(!counts(Premise::Unless(z), [6, 3, 1]));
}

#[test]
fn a_rewrite_that_is_wrong_at_one_edge_is_noticed() {
    fn plant(module: &mut Module<'static>, from: &str, to: &str) {
        optimise(module);
        let wrong = text::print(module).to_string().replace(from, to);
        *module = text::parse(&wrong, &Global).unwrap();
    }
    let planted: [fn(&mut Module<'static>); 3] = [
        |module| plant(module, "= sar ", "= shr "),
        |module| plant(module, "= ult ", "= ule "),
        |module| plant(module, "0x7fffffff\n", "0x7ffffffe\n"),
    ];
    for transform in planted {
        assert!(compare(FAMILIES[0], Type::I64, transform).mistake.is_some());
    }
}
