//! What a language's runtime needs: tags, and layouts, ranges and weak handles that come and go.

use stillpoint_codegen::ir::Tags;

use super::*;

const ALL: Layout = Layout { refs: 1, period: 1, ..Layout::NUMBERS };
const NAN: u64 = 0xfffc << 48;

/// A word as the model knows it.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Known {
    Number(usize),
    /// The object with this number, and the spare bits of the pointer.
    Object(usize, usize),
}

/// A program whose roots are a remembered range that moves, and a stack of values.
struct Interpreter {
    fixture: Fixture<'static>,
    tags: Tags,
    globals: Vec<usize>,
    range: RootRange,
    stack: &'static mut [usize],
    bounds: *mut RootBounds,
    /// What the globals, the stack and each object's one field should hold.
    known_globals: Vec<Known>,
    known_stack: Vec<Known>,
    fields: Vec<Known>,
    /// For each object a weak handle, and whether its finaliser has been given.
    weak: Vec<(Handle, bool)>,
}

impl Interpreter {
    fn new(config: Config) -> Self {
        let mut fixture = Fixture::new(&System, config).unwrap();
        let (mut globals, stack) = (std::vec![0], std::vec![0; 16].leak());
        let bounds = RootBounds { start: stack.as_mut_ptr(), end: stack.as_mut_ptr() };
        let bounds = std::boxed::Box::into_raw(bounds.into());
        // SAFETY: the stack is leaked, and the range follows the globals.
        let range = unsafe {
            fixture.heap.add_stack_roots(bounds, &ALL).unwrap();
            fixture.heap.add_roots(globals.as_mut_ptr(), 1, &ALL, true).unwrap()
        };
        let (known_globals, tags) = (std::vec![Known::Number(0)], config.tags);
        let (known_stack, fields, weak) = Default::default();
        Interpreter {
            fixture,
            tags,
            globals,
            range,
            stack,
            bounds,
            known_globals,
            known_stack,
            fields,
            weak,
        }
    }

    fn object_in(&self, word: usize) -> Option<NonNull<u8>> {
        address_in(self.tags, word).filter(|it| it % 8 == 0).and_then(|it| NonNull::new(at(it)))
    }

    fn set_depth(&mut self) {
        // SAFETY: the bounds are leaked, and the end is in the stack.
        unsafe { (*self.bounds).end = (*self.bounds).start.add(self.known_stack.len()) };
    }

    fn push(&mut self, word: usize, known: Known) {
        self.stack[self.known_stack.len()] = word;
        self.known_stack.push(known);
        self.set_depth();
    }

    fn pop(&mut self) -> (usize, Known) {
        let known = self.known_stack.pop().unwrap();
        self.set_depth();
        (self.stack[self.known_stack.len()], known)
    }

    fn push_new(&mut self, rng: &mut Rng) {
        let heap = &mut self.fixture.heap;
        let layout = if rng.u8(..50) == 0 { heap.add_layout(&LINKS).unwrap() } else { 0 };
        let object = self.fixture.allocate([16, 16, 800, 9000][rng.usize(..4)], layout).unwrap();
        let (number, spare) = (self.fields.len(), (rng.u64(..) & self.tags.spare_bits()) as usize);
        *word(object, 0) = number;
        self.fields.push(Known::Number(0));
        // SAFETY: the object is new.
        unsafe {
            self.weak.push((self.fixture.heap.weak_handle(object).unwrap(), false));
            self.fixture.heap.finalizer(object, number as u64).unwrap();
        }
        let pointer = self.tags.pointer(object.addr().get() as u64) as usize | spare;
        self.push(pointer, Known::Object(number, spare));
    }

    fn step(&mut self, rng: &mut Rng) {
        let global = rng.usize(..self.globals.len());
        match (rng.u8(..9), self.known_stack.len()) {
            (0 | 1, ..16) => self.push_new(rng),
            (2, ..16) => self.push(self.globals[global], self.known_globals[global]),
            (3, ..16) if !self.weak.is_empty() => {
                let number = rng.usize(self.weak.len().saturating_sub(40)..self.weak.len());
                if let Some(object) = self.fixture.heap.get(self.weak[number].0) {
                    let pointer = self.tags.pointer(object.addr().get() as u64) as usize;
                    self.push(pointer, Known::Object(number, 0));
                }
            }
            (4, 1..) => {
                // A number that differs from a pointer only in its tag.
                let wrong = if self.tags.mask() == 0 { 1 } else { 1 << self.tags.mask().ilog2() };
                if let (word, Known::Object(..)) = self.pop() {
                    self.push(word ^ wrong, Known::Number(word ^ wrong));
                }
            }
            (5, 2..) => {
                if let ((value, known), (holder, Known::Object(number, _))) =
                    (self.pop(), self.pop())
                {
                    self.fixture.link(self.object_in(holder).unwrap(), 1, value);
                    self.fields[number] = known;
                }
            }
            (6, 1..) => {
                if let (holder, Known::Object(number, _)) = self.pop() {
                    self.push(*word(self.object_in(holder).unwrap(), 1), self.fields[number]);
                }
            }
            (7, _) if rng.u8(..8) == 0 => {
                let len = rng.usize(1..200);
                let mut moved = self.globals.clone();
                moved.resize(len, 0);
                self.known_globals.resize(len, Known::Number(0));
                core::mem::replace(&mut self.globals, moved).fill(8);
                // SAFETY: the words have kept their indices, and the new ones are null.
                unsafe { self.fixture.heap.move_roots(self.range, self.globals.as_mut_ptr(), len) };
            }
            (7, 1..) => {
                // A new range needs no barrier for what it comes with.
                (self.globals[global], self.known_globals[global]) = self.pop();
                let (heap, globals) = (&mut self.fixture.heap, &mut self.globals);
                heap.remove_roots(self.range);
                // SAFETY: the range follows the globals.
                let range =
                    unsafe { heap.add_roots(globals.as_mut_ptr(), globals.len(), &ALL, true) };
                self.range = range.unwrap();
            }
            (_, 1..) => {
                (self.globals[global], self.known_globals[global]) = self.pop();
                // SAFETY: the word is in the range.
                unsafe { self.fixture.heap.remember_root(&self.globals[global]) };
            }
            _ => {}
        }
    }

    /// Compares all that is reachable with the model, and gives the numbers of those objects.
    fn compare(&mut self) -> HashSet<usize> {
        while let Some(number) = self.fixture.heap.next_finalized() {
            assert!(!core::mem::replace(&mut self.weak[number as usize].1, true));
        }
        let globals = self.globals.iter().zip(&self.known_globals);
        let roots = globals.chain(self.stack.iter().zip(&self.known_stack));
        let (mut work, mut seen) = (Vec::from_iter(roots.map(|(a, b)| (*a, *b))), HashSet::new());
        while let Some((found, known)) = work.pop() {
            let Known::Object(number, spare) = known else {
                assert_eq!(Known::Number(found), known);
                continue;
            };
            let object = self.object_in(found).unwrap();
            assert_eq!(
                (*word(object, 0), found & self.tags.spare_bits() as usize),
                (number, spare)
            );
            assert_eq!(
                (self.fixture.heap.get(self.weak[number].0), self.weak[number].1),
                (Some(object), false)
            );
            if seen.insert(number) {
                work.push((*word(object, 1), self.fields[number]));
            }
        }
        seen
    }
}

#[test]
fn an_interpreter_with_any_tags_agrees_with_its_model() {
    let schemes = [
        Tags::NONE,
        Tags::new(1, 0),
        Tags::new(1, 1).with_spare_bits(6),
        Tags::new(NAN, NAN).with_spare_bits(3 << 48),
    ];
    for (seed, tags) in (0..).zip(schemes) {
        for period in [0, 7] {
            let mut program = Interpreter::new(Config { tags, ..stressed(32 << 20, period) });
            let mut rng = Rng::with_seed(seed);
            for step in 0..if period == 0 { 6000 } else { 1500 } {
                program.step(&mut rng);
                if period == 0 && program.fixture.heap.cycle.phase == Phase::Idle {
                    program.fixture.cycle_until(Phase::Prepare);
                } else if period == 0 {
                    (0..rng.u8(..8)).for_each(|_| program.fixture.step());
                }
                if step % 64 == 0 {
                    program.fixture.verify().unwrap();
                    program.compare();
                }
            }
            program.fixture.collect();
            let live = program.compare();
            for (number, &(handle, is_finalized)) in program.weak.iter().enumerate() {
                let is_dead = !live.contains(&number);
                assert_eq!(
                    (program.fixture.heap.get(handle).is_none(), is_finalized),
                    (is_dead, is_dead)
                );
            }
        }
    }
}

#[test]
fn a_weak_handle_gives_nothing_from_the_moment_that_marking_ends() {
    let mut fixture = Fixture::new(&System, Config::new(1 << 20)).unwrap();
    let strong = fixture.hold(8, 1).unwrap();
    // SAFETY: the object is current.
    let weak = unsafe { fixture.heap.weak_handle(fixture.object(strong)) }.unwrap();
    fixture.cycle_until(Phase::Mark);
    fixture.heap.release(strong);
    assert!(fixture.heap.get(weak).is_some());
    fixture.step_until(|heap| heap.cycle.phase == Phase::ClearWeak);
    assert!(fixture.heap.cycle.cursor.handle == 0 && fixture.heap.get(weak).is_none());
}

#[test]
fn a_finaliser_that_is_released_in_time_is_never_given() {
    let mut fixture = Fixture::new(&System, Config::new(1 << 20)).unwrap();
    let [early, late] = [1, 2].map(|token| {
        let object = fixture.allocate(8, 1).unwrap();
        // SAFETY: the object is new.
        unsafe { fixture.heap.finalizer(object, token) }.unwrap()
    });
    fixture.heap.release(early);
    fixture.collect();
    fixture.heap.release(late);
    assert_eq!([(); 2].map(|()| fixture.heap.next_finalized()), [Some(2), None]);
}

#[test]
fn a_range_may_come_with_references_and_go_in_any_phase() {
    for phase in [Phase::Prepare, Phase::Mark, Phase::Evacuate, Phase::Sweep] {
        let mut fixture = Fixture::new(&System, Config::new(1 << 20)).unwrap();
        let old = fixture.hold(8, 1).unwrap();
        fixture.cycle_until(phase);
        let young = fixture.allocate(8, 1).unwrap();
        (*word(fixture.object(old), 0), *word(young, 0)) = (1, 2);
        let [kept, gone] = [(); 2].map(|()| {
            let words = std::vec![fixture.object(old).addr().get(), young.addr().get()].leak();
            // SAFETY: the words are leaked.
            let range = unsafe { fixture.heap.add_roots(words.as_mut_ptr(), 2, &ALL, true) };
            (NonNull::from(words).cast::<u8>(), range.unwrap())
        });
        fixture.heap.release(old);
        fixture.heap.remove_roots(gone.1);
        let before = [0, 1].map(|index| *word(gone.0, index));
        fixture.verify().unwrap();
        fixture.end_cycle();
        fixture.collect();
        assert_eq!([0, 1].map(|index| *word(follow(kept.0, index), 0)), [1, 2]);
        assert_eq!([0, 1].map(|index| *word(gone.0, index)), before);
        fixture.heap.remove_roots(kept.1);
        fixture.collect();
        assert_eq!(fixture.heap.stats().object_bytes, 0);
    }
}

#[test]
fn a_range_that_takes_the_place_of_a_half_scanned_one_is_scanned_by_its_own_layout() {
    let mut fixture = Fixture::new(&System, Config::new(1 << 20)).unwrap();
    let object = fixture.hold(8, 1).unwrap();
    // SAFETY: the object is current.
    let weak = unsafe { fixture.heap.weak_handle(fixture.object(object)) }.unwrap();
    let [first, second] = [(); 2].map(|()| std::vec![0; 200].leak().as_mut_ptr());
    // SAFETY: the words are leaked.
    let range = unsafe { fixture.heap.add_roots(first, 200, &ALL, true) }.unwrap();
    fixture.cycle_until(Phase::Mark);
    fixture.heap.release(object);
    fixture.step_until(|heap| heap.cycle.cursor.word == 64);
    fixture.heap.remove_roots(range);

    // Word 64 is a number here, which happens to be the address of a dead object.
    // SAFETY: the words are leaked.
    unsafe {
        second.add(64).write(fixture.object(weak).addr().get());
        fixture.heap.add_roots(second, 200, &Layout { period: 3, ..ALL }, true).unwrap();
    }
    fixture.end_cycle();
    assert_eq!(fixture.heap.get(weak), None);
}

#[test]
fn ranges_that_come_with_old_references_survive_stress() {
    let mut fixture = Fixture::new(&System, stressed(1 << 20, 3)).unwrap();
    let (old, words) = (fixture.hold(8, 1).unwrap(), std::vec![0; 300].leak());
    for word in words.iter_mut() {
        fixture.allocate(8, 1).unwrap();
        *word = fixture.object(old).addr().get();
        // SAFETY: the word is leaked.
        unsafe { fixture.heap.add_roots(word, 1, &ALL, true) }.unwrap();
    }
    assert!(words.iter().all(|&word| word == fixture.object(old).addr().get()));
}

#[test]
fn ranges_that_swap_their_objects_while_nothing_is_young_survive_stress() {
    let (mut fixture, mut rng) =
        (Fixture::new(&System, stressed(1 << 20, 3)).unwrap(), Rng::with_seed(1));
    let words = std::vec![0; 20].leak().as_mut_ptr();
    // SAFETY: the words are leaked, a range has one each, and the thread is in no call.
    unsafe {
        let mut ranges = Vec::from_iter((0..20).map(|at| {
            words.add(at).write(fixture.allocate(8, 1).unwrap().addr().get());
            fixture.heap.add_roots(words.add(at), 1, &ALL, true).unwrap()
        }));
        for _ in 0..300 {
            fixture.heap.poll(&fixture.thread).unwrap();
            let pair = [rng.usize(..10), rng.usize(10..20)];
            words.add(pair[0]).swap(words.add(pair[1]));
            for at in pair {
                fixture.heap.remove_roots(ranges[at]);
                ranges[at] = fixture.heap.add_roots(words.add(at), 1, &ALL, true).unwrap();
            }
        }
    }
    fixture.collect();
    assert_eq!(fixture.heap.stats().object_bytes, 20 * 24);
}
