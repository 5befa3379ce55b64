//! Running out of the allocator's memory and of code memory, at every point.

use stillpoint_alloc::{Allocator, Budget, FailNth, MappedCode, SliceCode, SliceHeap, System};
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Clang, Engine, TestHost, assemble, helpers, limits};
use stillpoint_tests::guard::forbid_global;

/// It has data with pointers, lines, a map, helpers, calls, a frame that escapes and a collection.
const C: &str = r#"
    struct { __uint(type, BPF_MAP_TYPE_LRU_HASH); __type(key, u32); __type(value, u64);
             __uint(max_entries, 8); } seen SEC(".maps");
    struct node { struct node *next; u64 value[20]; };
    void keep(void *);
    static u64 sum(struct node *list) { return list ? list->value[0] + sum(list->next) : 0; }
    u64 (*volatile fold)(struct node *) = sum;

    u64 entry(u8 *mem, u64 len) {
        struct node last = { NULL, { len } }, *list = &last;
        for (u32 i = 0; i < 100; i++) {
            struct node *node = gc_new(struct node);
            node->next = list, node->value[0] = i, list = node;
        }
        keep(list);
        if (bpf_map_update_elem(&seen, mem, &len, BPF_ANY))
            gc_alloc(-1);
        return fold(list) + *(u64 *)bpf_map_lookup_elem(&seen, mem);
    }"#;
const C_RESULT: u64 = 4950 + 2 * 4;

const ASSEMBLY: &str =
    "entry: lddw r1, p\nldxdw r1, [r1]\ncallx r1\nexit\nf: mov r0, 7\nexit\n.data\np: .quad f";

/// Why a step failed. Anything else panics.
#[derive(Debug, PartialEq)]
struct Exhausted;

impl From<Error> for Exhausted {
    fn from(error: Error) -> Self {
        assert_eq!(*error.kind(), ErrorKind::OutOfMemory);
        Exhausted
    }
}

fn instantiate<'a>(
    image: Image,
    engine: Engine,
    memory: &'a (impl Allocator + Sync),
) -> Result<Instance<'a, TestHost>, Error> {
    let mut helpers = Helpers::new(memory);
    helpers.add_standard()?;
    helpers.add_named("keep", |call: &mut Call<TestHost>, object: Object| {
        call.scope.hold(object).map(drop)
    })?;
    let mut program = Program::new(&image, &helpers)?;
    if let Some(options) = engine.options() {
        program = program.compile(&options, &MappedCode)?;
    }
    Instance::new(&program, TestHost::default(), &limits())
}

type Failing = FailNth<Budget<System>>;

fn load_and_run(
    read: impl Fn(&Failing) -> Result<Image<'_>, Error>,
    engine: Engine,
    memory: &Failing,
) -> Result<u64, Exhausted> {
    let mut instance = instantiate(read(memory)?, engine, memory)?;
    let result = instance.run(&mut [0; 4]);
    instance.collect();
    assert!(!memory.has_failed() || instance.verify_heap());
    result.map_err(|fault| {
        assert_eq!(fault.kind(), FaultKind::OutOfMemory);
        assert!(instance.run(&mut [0; 4]).is_ok(), "it runs once there is memory again");
        Exhausted
    })
}

fn fail_each_allocation(read: impl Fn(&Failing) -> Result<Image<'_>, Error>, expected: u64) {
    for engine in Engine::selected().into_iter().filter(|&e| e != Engine::OptWithoutAnalysis) {
        let mut errors = 0;
        for nth in 0.. {
            let memory = FailNth::new(Budget::unlimited(System), nth);
            // A collector that cannot grow may get by with what it has.
            match forbid_global(|| load_and_run(&read, engine, &memory)) {
                Ok(result) => assert_eq!(result, expected, "{engine:?}, allocation {nth}"),
                Err(Exhausted) => errors += 1,
            }
            assert_eq!(memory.inner().live(), 0, "{engine:?} leaks when allocation {nth} fails");
            if !memory.has_failed() {
                assert!(errors > nth * 2 / 3, "{engine:?}: {errors} errors in {nth} allocations");
                break;
            }
        }
    }
}

#[test]
fn failing_each_allocation_from_elf_to_result_gives_an_error_and_no_leak() {
    let object = Clang::default().source(C);
    fail_each_allocation(|memory| Image::from_elf(&object, memory), C_RESULT);
}

#[test]
fn failing_each_allocation_from_assembly_to_result_gives_an_error_and_no_leak() {
    fail_each_allocation(|memory| Image::from_assembly(ASSEMBLY, memory), 7);
}

#[test]
fn every_short_code_buffer_is_refused_with_a_size_that_is_enough() {
    #[repr(align(64))]
    struct Buffer([u8; 4096]);

    let program = Program::new(&assemble(ASSEMBLY), &helpers()).unwrap();
    for tier in [Tier::Opt, Tier::Fast] {
        let compile_into = |len: usize| {
            let mut buffer = Buffer([0xaa; 4096]);
            // SAFETY: the code is never called.
            let code_memory = unsafe { SliceCode::new(&mut buffer.0[..len]) };
            let result =
                forbid_global(|| program.compile(&CompileOptions::new().tier(tier), &code_memory));
            let result = result.map(drop).map_err(|error| error.kind().clone());
            assert!(buffer.0[len..].iter().all(|&byte| byte == 0xaa));
            result
        };
        let refusal = compile_into(0);
        let Err(ErrorKind::NoCodeMemory { needed }) = refusal else { panic!("{refusal:?}") };
        (1..needed).for_each(|len| assert_eq!(compile_into(len), refusal));
        assert_eq!(compile_into(needed), Ok(()));
    }
}

#[test]
fn one_slice_is_all_the_heap_that_a_host_needs() {
    let object = Clang::default().source(C);
    let mut bytes = Box::new_uninit_slice(1 << 20);
    for engine in Engine::selected() {
        let memory = SliceHeap::new(&mut bytes);
        let result = forbid_global(|| {
            let mut instance = instantiate(Image::from_elf(&object, &memory)?, engine, &memory)?;
            Ok::<_, Error>(instance.run(&mut [0; 4]))
        });
        assert_eq!(result, Ok(Ok(C_RESULT)), "{engine:?}");
    }
}
