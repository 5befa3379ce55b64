//! The formats of `bpf_trace_printk`: `%d %i %u %x %X %p %pI4 %pI6 %pI6c %c %s %%`, with `-`, `0`,
//! a width, `l`, `ll` and `z`.

use core::fmt::Write;
use core::net::{Ipv4Addr, Ipv6Addr};

use crate::{Ptr, Scope, Trap};

/// What does not fit is dropped.
const CAPACITY: usize = 256;

pub type Message = heapless::Vec<u8, CAPACITY>;

#[derive(Default)]
struct Conversion {
    left: bool,
    zeros: bool,
    width: usize,
    long: bool,
    letter: u8,
    /// What a `%p` points at.
    address: Option<Address>,
}

#[derive(Clone, Copy)]
enum Address {
    V4,
    V6,
    ShortV6,
}

impl Address {
    fn text(self, scope: &mut Scope, at: Ptr) -> Result<heapless::String<40, u8>, Trap> {
        let bytes = scope.bytes(at, if matches!(self, Address::V4) { 4 } else { 16 })?;
        let number = bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
        let (mut text, v6) = (heapless::String::new(), Ipv6Addr::from_bits(number));
        // Every form fits.
        let _ = match self {
            Address::V4 => write!(text, "{}", Ipv4Addr::from_bits(number as u32)),
            Address::ShortV6 => write!(text, "{v6}"),
            Address::V6 => (0..).zip(v6.segments()).try_for_each(|(index, group)| {
                write!(text, "{}{group:04x}", if index == 0 { "" } else { ":" })
            }),
        };
        Ok(text)
    }
}

impl Conversion {
    /// Parses what follows a `%`, and gives its length too.
    fn parse(text: &[u8]) -> Option<(Conversion, usize)> {
        let mut parsed = Conversion::default();
        for (index, &byte) in text.iter().enumerate() {
            match byte {
                b'-' => parsed.left = true,
                b'0' if parsed.width == 0 => parsed.zeros = true,
                b'0'..=b'9' => {
                    parsed.width = CAPACITY.min(10 * parsed.width + usize::from(byte - b'0'))
                }
                b'l' | b'z' => parsed.long = true,
                b'p' => {
                    let suffix = text[index + 1..].split(|c| !c.is_ascii_alphanumeric()).next()?;
                    parsed.address = match suffix {
                        b"" => None,
                        b"I4" => Some(Address::V4),
                        b"I6" => Some(Address::V6),
                        b"I6c" => Some(Address::ShortV6),
                        _ => return None,
                    };
                    return Some((Conversion { letter: byte, ..parsed }, index + 1 + suffix.len()));
                }
                letter => return Some((Conversion { letter, ..parsed }, index + 1)),
            }
        }
        None
    }

    fn number(&self, bits: u64) -> Option<heapless::String<20>> {
        let (unsigned, signed) = if self.long {
            (bits, bits as i64)
        } else {
            ((bits as u32).into(), (bits as i32).into())
        };
        let mut digits = heapless::String::new();
        let written = match self.letter {
            b'd' | b'i' => write!(digits, "{signed}"),
            b'u' => write!(digits, "{unsigned}"),
            b'x' => write!(digits, "{unsigned:x}"),
            b'X' => write!(digits, "{unsigned:X}"),
            b'p' => write!(digits, "{bits:#x}"),
            _ => return None,
        };
        written.ok().map(|()| digits)
    }

    fn pad(&self, message: &mut Message, text: &[u8]) {
        let padding = self.width.saturating_sub(text.len());
        let zeros = self.zeros && !self.left;
        let (before, after) = match text {
            _ if self.left => (text, &[][..]),
            [b'-', ..] if zeros => text.split_at(1),
            _ => (&[][..], text),
        };
        let padding = core::iter::repeat_n(if zeros { &b'0' } else { &b' ' }, padding);
        let room = CAPACITY - message.len();
        message.extend(before.iter().chain(padding).chain(after).take(room).copied());
    }
}

/// `None` if the format is invalid, or needs more arguments than there are.
pub fn format(
    scope: &mut Scope,
    format: Ptr,
    len: u32,
    mut arguments: &[Ptr],
) -> Result<Option<Message>, Trap> {
    let (mut message, mut at) = (Message::new(), 0);
    while !message.is_full() {
        let (conversion, used) = match scope.bytes(format, len.into())?[at..] {
            [] | [0, ..] => break,
            [b'%', b'%', ..] => {
                message.extend([b'%']);
                at += 2;
                continue;
            }
            [b'%', ref rest @ ..] => match Conversion::parse(rest) {
                Some(parsed) => parsed,
                None => return Ok(None),
            },
            [byte, ..] => {
                message.extend([byte]);
                at += 1;
                continue;
            }
        };
        at += 1 + used;
        let Some(&argument) = arguments.split_off_first() else { return Ok(None) };
        match (conversion.letter, conversion.address) {
            (_, Some(form)) => conversion.pad(&mut message, form.text(scope, argument)?.as_bytes()),
            (b's', _) => conversion.pad(&mut message, scope.c_string(argument)?),
            (b'c', _) => conversion.pad(&mut message, &[argument.bits() as u8]),
            _ => match conversion.number(argument.bits()) {
                Some(digits) => conversion.pad(&mut message, digits.as_bytes()),
                None => return Ok(None),
            },
        }
    }
    Ok(Some(message))
}
