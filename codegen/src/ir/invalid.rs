//! What the verifier reports.

use core::fmt;

use stillpoint_mem::{Id, Packed};

use super::{Block, Func, Function, Module, Signature, Type, Value, limits};

/// A rule that the IR breaks, and where.
///
/// Blocks and values have the builder's numbers, which
/// [`Printer::with_builder_ids`](crate::text::Printer::with_builder_ids) shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Invalid {
    function: Func,
    block: Packed<Block>,
    value: Packed<Value>,
    source: Option<u32>,
    problem: Problem,
}

impl Invalid {
    pub(crate) fn new(function: Func, problem: Problem) -> Self {
        Invalid { function, block: Packed::NONE, value: Packed::NONE, source: None, problem }
    }

    /// `problem` at `inst` of `block`, or at the block's head.
    #[cold]
    pub(crate) fn at(
        f: &Function<'_>,
        block: Block,
        inst: Option<Value>,
        problem: Problem,
    ) -> Self {
        let source = inst.and_then(|inst| f.places_of(inst).next()).map(|place| place.source);
        Invalid { function: f.id, block: block.into(), value: inst.into(), source, problem }
    }

    /// [`Error::DerivedEscapes`](crate::Error::DerivedEscapes), for the interpreter to stop with.
    pub(crate) fn derived_escapes(function: Func, source: Option<u32>) -> Self {
        Invalid { source, ..Invalid::new(function, Problem::DerivedEscapes) }
    }

    /// The function whose declaration or body is wrong.
    pub fn function(&self) -> Func {
        self.function
    }

    /// The block, if the problem is in one.
    pub fn block(&self) -> Option<Block> {
        self.block.get()
    }

    /// The instruction, if the problem is at one.
    pub fn instruction(&self) -> Option<Value> {
        self.value.get()
    }

    /// The front end's place for the instruction, if it gave one.
    pub fn source(&self) -> Option<u32> {
        self.source
    }

    /// The rule that is broken.
    pub fn problem(&self) -> Problem {
        self.problem
    }

    /// The message, with the function's name in place of its number.
    pub fn in_module<'m>(&'m self, module: &'m Module<'_>) -> impl fmt::Display + 'm {
        let name = module.name(self.function);
        fmt::from_fn(move |f| self.describe(f, &format_args!("`{name}`")))
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>, function: &dyn fmt::Display) -> fmt::Result {
        write!(f, "function {function}")?;
        self.block().map_or(Ok(()), |block| write!(f, ", block {block}"))?;
        self.instruction().map_or(Ok(()), |value| write!(f, ", {value}"))?;
        self.source.map_or(Ok(()), |source| write!(f, ", source place {source}"))?;
        write!(f, ": {}", self.problem)
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f, &self.function.index())
    }
}

impl core::error::Error for Invalid {}

#[cfg(feature = "defmt")]
impl defmt::Format for Invalid {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "{}", defmt::Display2Format(self));
    }
}

macro_rules! problems {
    ($($name:ident = $message:literal $(, $argument:expr)?;)*) => {
        /// A rule of the IR that is broken.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub enum Problem {
            /// A value has the wrong type.
            WrongType {
                /// The type that it must have.
                expected: Type,
                /// The type that it has.
                found: Type,
            },
            /// The operation does not take this type.
            Unsupported(Type),
            /// There are too many or too few arguments, results or parameters.
            WrongCount {
                /// How many there must be, saturated.
                expected: u16,
                /// How many there are, saturated.
                found: u16,
            },
            $(#[doc = concat!("The message is: ", $message, ".")] $name,)*
        }

        impl fmt::Display for Problem {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    Self::WrongType { expected, found } => {
                        write!(f, "expected {expected}, found {found}")
                    }
                    Self::Unsupported(ty) => write!(f, "{ty} is not allowed here"),
                    Self::WrongCount { expected, found } => {
                        write!(f, "expected {expected} value(s), found {found}")
                    }
                    $(Self::$name => write!(f, $message $(, $argument)?),)*
                }
            }
        }
    };
}

problems! {
    ForeignId = "an id belongs to another module or function";
    TooManyValues = "a function may have {} values: split it", limits::VALUES;
    TooManyParams = "a signature may have {} parameters", limits::PARAMS;
    TooManyResults = "a signature may have {} results in each class of registers",
        Signature::MAX_RESULTS_PER_CLASS;
    TooMuchInMemory = "a signature may pass {} bytes in memory", limits::BYTES_IN_MEMORY;
    TooManySlotBytes = "the slots of a function may have {} bytes", limits::SLOT_BYTES;
    TooManyDeoptValues = "a call or a poll may have {} deopt values", limits::DEOPT_VALUES;
    TooManyDetails = "a fault may have two details";
    BadAlignment = "an alignment must be 1, 2, 4, 8 or 16";
    BadRoots = "the roots of a slot must be whole words, aligned and inside it";
    BadPoll = "the strategy's poll must have a body, and no parameters or results";
    BadTags = "a tag's pattern must be under its mask, and bits 3 to 46 are the address's";
    MixedTags = "the strategies of a module must have the same tags";
    BadConstructor = "a constructor must return one reference, and take only values of up to 8 bytes";
    HostWithBody = "a host function or a transition cannot have a body";
    SafepointInLeaf = "a leaf cannot poll, or call anything but a leaf";
    LeafStatepoint = "a call to a leaf cannot be a statepoint or have an unwind edge";
    BadTailCall = "a tail call must be of compiled code or a leaf, with no deopt state, and be followed by the return of its results";
    TailArguments = "all arguments of a tail call must fit in registers: 6 integers or references, and 8 floats";
    StaleCall = "the callee's signature or kind has changed since the call was built";
    NoTerminator = "the block must end in a jump, branch, switch, invoke, return, fault or unreachable";
    AfterTerminator = "an instruction follows the end of its block";
    EmptyTarget = "an edge leads to a block that has no instructions";
    EdgeToEntry = "an edge leads to the entry block";
    SharedInvokeTarget = "each block that an invoke leads to must have no other way in";
    NotDominated = "a value is used where its definition does not reach on every path";
    BadWidth = "the access is wider than its type, or narrower where that is not allowed";
    BadConstant = "a constant has bits that its type cannot have";
    Corrupt = "the function's tables disagree with each other, which is a bug in a pass";
    DerivedEscapes = "a derived reference escapes; store, return or pass its base and an offset";
}
