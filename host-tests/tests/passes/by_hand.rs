use stillpoint_alloc::System;
use stillpoint_codegen::ir::{InlineError, Module, PollInlining, Strategy};
use stillpoint_codegen::{Compiler, Options, Target, Tier, interp, text, verify};

fn parse(source: &str) -> Module<'static> {
    text::parse(source, &System).unwrap()
}

const LOOPS: &str = "
    strategy own poll @tick
    import @gc() host at 0x1000
    func @tick() {
        limit: i64 = load [context] volatile
        branch limit, slow, done
    slow cold:
        call @gc()
        jump done
    done:
        return
    }
    func @f(object: ref, n: i64) -> ref gc own {
        jump again(n)
    again(i: i64):
        next = shr i, 1
        branch next, again(next), done
    done:
        return object
    }";

#[test]
fn a_poll_inlined_now_or_later_gives_the_same_code_and_maps() {
    for tier in [Tier::Opt, Tier::Fast] {
        let [now, later] = [PollInlining::Now, PollInlining::Later].map(|inlining| {
            let mut module = parse(LOOPS);
            let f = module.find("f").unwrap();
            module.place_polls(f, inlining).unwrap();
            module.place_polls(f, inlining).unwrap();
            let expected = if inlining == PollInlining::Now { "gc" } else { "tick" };
            let callees: Vec<_> =
                module.calls(f).map(|call| module.name(call.1.unwrap())).collect();
            assert_eq!(callees, [expected; 2]);

            let compiler = Compiler::new(&System, Target::default(), Options::new(tier));
            let object = compiler.compile(&mut module).unwrap();
            (object.code().to_vec(), object.stack_maps().to_vec())
        });
        assert_eq!(now, later);
    }
}

#[test]
fn a_call_is_inlined_before_or_after_it_becomes_a_statepoint() {
    let source = "
        strategy moving
        func @bits(n: i64) -> i64 gc moving {
            jump again(n, 0)
        again(i: i64, count: i64):
            next = shr i, 1
            more = add count, 1
            branch next, again(next, more), done
        done:
            return more
        }
        func @f(n: i64) -> i64 gc moving {
            count = call @bits(n)
            twice = shl count, 1
            return twice
        }";
    for polls_first in [false, true] {
        let mut module = parse(source);
        let f = module.find("f").unwrap();
        if polls_first {
            module.place_polls(f, PollInlining::Now).unwrap();
        }
        let (call, _) = module.calls(f).next().unwrap();
        module.inline_call(f, call).unwrap();
        assert_eq!(module.inline_call(f, call), Err(InlineError::NotACall));
        module.place_polls(f, PollInlining::Now).unwrap();
        verify::module(&module).unwrap();

        let mut result = [0];
        interp::run(&module, f, &[9], &mut result, &mut ()).unwrap();
        assert_eq!((result, module.calls(f).count()), ([8], 0));
        // The loop has its poll either way. A callee that is polled by itself brings its entry poll.
        let polls = text::print(&module).function(f).to_string().matches("    poll").count();
        assert_eq!(polls, 2 + usize::from(polls_first));
    }
}

#[test]
fn a_declined_call_gives_the_reason_and_changes_nothing() {
    let mut module = parse(
        "strategy ours
        strategy theirs
        import @sleep() transition
        import @host() host
        func @foreign() gc theirs {
            return
        }
        func @f(target: i64) gc ours {
            call @sleep()
            call @host()
            call @foreign()
            call target() as ()
            call @f(target)
            return
        }",
    );
    let (f, before) = (module.find("f").unwrap(), text::print(&module).to_string());
    let calls: Vec<_> = module.calls(f).map(|(call, _)| call).collect();
    let reasons: Vec<_> =
        calls.iter().map(|&call| module.inline_call(f, call).unwrap_err()).collect();
    use InlineError::*;
    assert_eq!(reasons, [Transition, NoBody, DifferentStrategy, Indirect, Recursive]);
    assert_eq!(text::print(&module).to_string(), before);
}

#[test]
fn a_function_gets_polls_unless_some_strategy_has_it_as_its_poll_by_then() {
    // Each change is to one of two strategies, of which the first begins with the poll.
    let histories: [(&[(usize, bool)], bool); 5] = [
        (&[], true),
        (&[(0, false)], false),
        (&[(0, false), (1, true)], true),
        (&[(1, true), (0, false)], true),
        (&[(1, true), (0, false), (1, false), (0, false)], false),
    ];
    for (changes, is_poll) in histories {
        let mut module = parse("strategy a\nfunc @tick() gc a {\n return\n }");
        let (tick, mut ticking) = (module.find("tick"), Strategy::default());
        ticking.poll = tick;
        let ids = [ticking, Strategy::default()].map(|it| module.add_strategy(it).unwrap());
        for &(which, has_it) in changes {
            module.strategy_mut(ids[which]).poll = tick.filter(|_| has_it);
        }
        for mut module in [module.try_clone().unwrap(), module] {
            let compiler = Compiler::new(&System, Target::default(), Options::new(Tier::Fast));
            let polls = compiler.compile(&mut module).unwrap().safepoints();
            assert_eq!(polls, usize::from(!is_poll), "{changes:?}");
        }
    }
}
