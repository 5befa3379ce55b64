//! The layer that the tiers share: frames, calls, hardening, objects and debug variables.

mod frames;
mod hardening;
mod objects;
mod variables;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use stillpoint_alloc::{ExecutableCode, MappedCode, System, WritableCode};
use stillpoint_codegen::ir::{Func, Module};
use stillpoint_codegen::tables::{LineTable, StackMaps};
use stillpoint_codegen::{Compiler, Object, Options, Target, Tier, text};
use stillpoint_runtime::{Arguments, Call, Code, Thread, Trap};

const TIERS: [Tier; 2] = [Tier::Opt, Tier::Fast];
const STACK_BYTES: usize = 64 * 1024;

fn parse(source: &str) -> Module<'static> {
    text::parse(source, &System).unwrap_or_else(|error| panic!("{error}"))
}

fn with_sse() -> Target {
    let mut target = Target::default();
    target.sse = true;
    target
}

fn bind(module: &mut Module, import: &str, address: u64) {
    let import = module.find(import).unwrap();
    module.declaration_mut(import).address = Some(address);
}

/// A module and its code.
struct Compiled {
    module: Module<'static>,
    object: Object<'static>,
}

impl Compiled {
    fn new(mut module: Module<'static>, tier: Tier, target: Target) -> Self {
        let object = Compiler::new(&System, target, Options::new(tier)).compile(&mut module);
        Compiled { object: object.unwrap(), module }
    }

    fn find(&self, name: &str) -> Func {
        self.module.find(name).unwrap()
    }

    fn instructions(&self, function: Func) -> Vec<Instruction> {
        let bounds = self.object.functions().iter().find(|it| it.id == function).unwrap();
        let code = &self.object.code()[bounds.start as usize..bounds.instructions_end as usize];
        Decoder::with_ip(64, code, bounds.start.into(), DecoderOptions::NONE).into_iter().collect()
    }

    fn load(self) -> Loaded {
        let mut code = WritableCode::new(&MappedCode, self.object.code_size()).unwrap();
        let address = code.address() as u64;
        self.object.write_code(code.bytes_mut(), address).unwrap();
        Loaded { compiled: self, code: code.seal().unwrap() }
    }
}

/// A module that can run.
struct Loaded {
    compiled: Compiled,
    code: ExecutableCode<'static>,
}

impl Loaded {
    fn address(&self, name: &str) -> usize {
        let offset = self.compiled.object.function_offset(self.compiled.find(name)).unwrap();
        self.code.address() + offset as usize
    }

    fn describe(&self) -> Code<'_> {
        let object = &self.compiled.object;
        let maps = StackMaps::parse(object.stack_maps()).unwrap();
        let lines = LineTable::parse(object.lines()).unwrap();
        Code::new(self.code.address(), object.code_size(), maps, lines)
    }

    fn call(&self, name: &str, arguments: &[u64]) -> Result<u64, Trap> {
        call(&Thread::new(), &[self.describe()], self.address(name), arguments)
    }
}

fn call(thread: &Thread, code: &[Code], function: usize, arguments: &[u64]) -> Result<u64, Trap> {
    let call = Call { function, code, stack_bytes: STACK_BYTES, host: &() };
    // SAFETY: the tests' programs are safe, and get the arguments that they take.
    unsafe { thread.call(&call, Arguments::integers(arguments)) }.map(|results| results.general[0])
}
