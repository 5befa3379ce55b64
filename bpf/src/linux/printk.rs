//! The formats of `bpf_trace_printk` and its kin, with the output, results and errors of Linux 6.12.
//!
//! A conversion is `%`, any of the flags `0`, `+`, `-` and space, a width, and one of the
//! [`Specifier`]s. Linux first copies the arguments into a buffer of 512 bytes, and then formats them.
//! Here it is one pass, which counts what that buffer would hold, since it cuts strings short.

use core::fmt::{self, Write};
use core::iter::repeat_n;

use siphasher::sip::SipHasher13;

use super::Errno;
use crate::host::{Ptr, Scope};
use crate::model::limits::MAX_FORMAT_BYTES;

/// Linux's buffers, the first without its terminator.
const MESSAGE_BYTES: usize = 1023;
const ARGUMENT_BYTES: usize = 512;

/// What a format comes to.
#[derive(Default)]
pub struct Message {
    kept: heapless::Vec<u8, MESSAGE_BYTES>,
    /// How many bytes at its start are not kept.
    skipped: usize,
    /// The size of the buffer that it is for, if that is the program's.
    room: Option<usize>,
    /// Its length, were nothing cut off.
    pub full_len: usize,
    /// How much of Linux's buffer of arguments is taken.
    argument_bytes: usize,
}

#[derive(Clone, Copy)]
enum Specifier {
    /// `d`, `i`, `u`, `x` or `X`, which is long after `l` or `ll`.
    Integer { letter: u8, is_long: bool },
    /// `c`.
    Character,
    /// `s`, `pks` or `pus`.
    String,
    /// `px`, or `p` and `pK`, which hide an address behind a hash.
    Pointer { is_hashed: bool },
    /// `ps` or `pS`. No address is that of a kernel's symbol, so it is shown in hex.
    Symbol,
    /// `pB`: the same, but passed as text.
    ReturnAddress,
    /// `pI4`, or `pi4` with three digits in each part.
    Ipv4 { is_fixed: bool },
    /// `pI6`, or `pi6` without the colons.
    Ipv6 { has_colons: bool },
}

/// How a conversion fills its field.
#[derive(Clone, Copy, Default)]
struct Field {
    width: Option<usize>,
    is_left: bool,
    has_zeros: bool,
    /// What precedes a signed number that is not negative.
    plus: &'static str,
}

/// Linux's `isalnum`, which takes bytes for Latin-1.
fn is_alphanumeric(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte >= 0xc0 && !matches!(byte, 0xd7 | 0xf7)
}

/// Whether `rest` is empty, or starts with a space or punctuation.
fn ends_word(rest: &[u8]) -> bool {
    rest.first().is_none_or(|&byte| !is_alphanumeric(byte) && !(0x80..0xa0).contains(&byte))
}

fn is_forbidden(byte: u8) -> bool {
    byte.is_ascii_control() && !(b'\t'..=b'\r').contains(&byte)
}

/// Takes the bytes that `is_wanted` accepts from the front.
fn take_while<'t>(text: &mut &'t [u8], is_wanted: impl Fn(u8) -> bool) -> &'t [u8] {
    let taken;
    (taken, *text) = text.split_at(text.iter().take_while(|&&byte| is_wanted(byte)).count());
    taken
}

impl Field {
    /// Takes the flags and the width from the front.
    fn parse(text: &mut &[u8]) -> Field {
        let flags = take_while(text, |byte| b"0+- ".contains(&byte));
        let digits = take_while(text, |byte| byte.is_ascii_digit());
        let append = |width: usize, digit: &u8| {
            // Linux keeps a width in 24 bits, with a sign. Another CPU may have changed the digit.
            (10 * width + usize::from(digit & 0xf)) % (1 << 24)
        };
        let width = Some(digits.iter().fold(0, append)).filter(|&width| width < 1 << 23);
        let is_given = |sign: &&str| flags.contains(&sign.as_bytes()[0]);
        Field {
            width: (!digits.is_empty()).then(|| width.unwrap_or(0)),
            is_left: flags.contains(&b'-'),
            has_zeros: flags.contains(&b'0'),
            plus: ["+", " "].into_iter().find(is_given).unwrap_or_default(),
        }
    }
}

/// Takes what follows a `%` from the front.
fn parse(text: &mut &[u8]) -> Option<(Field, Specifier)> {
    let field = Field::parse(text);
    let is_pointer = text.starts_with(b"p");
    let (field, form, rest) = match *text {
        [b'c', rest @ ..] => (field, Specifier::Character, rest),
        [b's', rest @ ..] if ends_word(rest) => (field, Specifier::String, rest),
        [b'p', rest @ ..] if ends_word(rest) => {
            (field, Specifier::Pointer { is_hashed: true }, rest)
        }
        [b'p', letter @ (b'K' | b'x'), rest @ ..] => {
            (field, Specifier::Pointer { is_hashed: *letter == b'K' }, rest)
        }
        [b'p', b's' | b'S', rest @ ..] => (field, Specifier::Symbol, rest),
        // Linux makes text of these when it copies the arguments, and gives them no field.
        [b'p', b'k' | b'u', b's', rest @ ..] if ends_word(rest) => {
            (Field::default(), Specifier::String, rest)
        }
        [b'p', b'B', rest @ ..] => (Field::default(), Specifier::ReturnAddress, rest),
        [b'p', case @ (b'I' | b'i'), b'4', rest @ ..] => {
            (Field::default(), Specifier::Ipv4 { is_fixed: *case == b'i' }, rest)
        }
        [b'p', case @ (b'I' | b'i'), b'6', rest @ ..] => {
            (Field::default(), Specifier::Ipv6 { has_colons: *case == b'I' }, rest)
        }
        mut rest => {
            let longs = take_while(&mut rest, |byte| byte == b'l').len();
            let letter = *rest.split_off_first().filter(|letter| b"diuxX".contains(letter))?;
            (
                field,
                (longs <= 2).then_some(Specifier::Integer { letter, is_long: longs > 0 })?,
                rest,
            )
        }
    };
    *text = rest;
    // Further letters and digits of a `%p` are dropped, such as the `c` of `%pI6c`.
    take_while(text, |byte| is_pointer && is_alphanumeric(byte));
    Some((field, form))
}

/// The text of one number or address.
type Digits = heapless::String<40, u8>;

fn digits(arguments: fmt::Arguments) -> Digits {
    let mut digits = Digits::new();
    // The longest is an IPv6 address, which fits.
    let _ = digits.write_fmt(arguments);
    digits
}

/// The `N` bytes at `at`, or zeros if they cannot be read.
fn bytes_or_zeros<const N: usize>(scope: &mut Scope, at: Ptr) -> [u8; N] {
    scope.bytes(at, N as u64).ok().and_then(|bytes| bytes.try_into().ok()).unwrap_or([0; N])
}

/// 32 bits that stand for an address. Null and Linux's error numbers stand for themselves.
fn hashed(address: u64) -> u64 {
    match address as i64 {
        -4095..=0 => address,
        _ => (SipHasher13::new().hash(&address.to_le_bytes()) as u32).into(),
    }
}

fn ipv6(address: [u8; 16], has_colons: bool) -> Digits {
    let groups = fmt::from_fn(|f| {
        address.as_chunks().0.iter().enumerate().try_for_each(|(index, &group)| {
            let colon = if has_colons && index > 0 { ":" } else { "" };
            write!(f, "{colon}{:04x}", u16::from_be_bytes(group))
        })
    });
    digits(format_args!("{groups}"))
}

impl Message {
    /// One for a buffer with so much `room`, which keeps its bytes from the one after those that are `skipped`.
    pub fn part(room: usize, skipped: usize) -> Message {
        Message { skipped, room: Some(room), ..Message::default() }
    }

    /// As much as fits.
    pub fn bytes(&self) -> &[u8] {
        &self.kept
    }

    /// What is printed: as much as fits, up to a zero that a `%c` wrote.
    pub fn text(&self) -> &[u8] {
        self.kept.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// Formats `arguments` by the `len` bytes at `format`, which can be read. It is `EINVAL` if that is invalid or
    /// unterminated, or wants more arguments, and `ENOSPC` if strings leave no room for a later argument.
    pub fn format(
        &mut self,
        scope: &mut Scope,
        format: Ptr,
        len: u32,
        mut arguments: &[Ptr],
    ) -> Result<(), Errno> {
        let len = u64::from(len).min(MAX_FORMAT_BYTES as u64);
        let whole = scope.bytes(format, len).unwrap_or_default();
        let end = whole.iter().position(|&byte| byte == 0).ok_or(Errno::EINVAL)?;
        let mut at = 0;
        loop {
            // Reading an argument needs the scope too, so the format is borrowed anew each time.
            let mut rest = &scope.bytes(format, end as u64).map_err(|_| Errno::EINVAL)?[at..];
            self.push(take_while(&mut rest, |byte| byte != b'%' && !is_forbidden(byte)));
            let conversion = match rest.split_off_first() {
                None => return Ok(()),
                Some(b'%') if rest.starts_with(b"%") => {
                    self.push(rest.split_off(..1).unwrap_or_default());
                    None
                }
                Some(b'%') => Some(parse(&mut rest).ok_or(Errno::EINVAL)?),
                Some(_) => return Err(Errno::EINVAL),
            };
            at = end - rest.len();
            if let Some((field, form)) = conversion {
                let &argument = arguments.split_off_first().ok_or(Errno::EINVAL)?;
                self.convert(scope, field, form, argument)?;
            }
        }
    }

    fn convert(
        &mut self,
        scope: &mut Scope,
        field: Field,
        form: Specifier,
        argument: Ptr,
    ) -> Result<(), Errno> {
        let bits = argument.bits();
        // Only numbers are padded with zeros.
        let spaced = Field { has_zeros: false, ..field };
        match form {
            Specifier::Integer { letter, is_long } => {
                self.take_number(if is_long { 8 } else { 4 })?;
                self.integer(field, letter, is_long, bits);
            }
            Specifier::Character => {
                self.room_of_at_least(1)?;
                self.argument_bytes += 1;
                self.pad(spaced, "", &[bits as u8]);
            }
            Specifier::String => {
                // It ends where it cannot be read any further, so a null one is empty.
                let room = self.room_of_at_least(1)? as u64;
                let is_part =
                    |at: &u64| scope.bytes(argument.skip(*at), 1).is_ok_and(|it| it != [0]);
                let len = (0..room - 1).take_while(is_part).count();
                self.argument_bytes += len + 1;
                self.pad(spaced, "", scope.bytes(argument, len as u64).unwrap_or_default());
            }
            Specifier::Pointer { is_hashed } => {
                self.take_number(8)?;
                let bits = if is_hashed { hashed(bits) } else { bits };
                let full = Field { width: Some(16), has_zeros: true, ..field };
                self.integer(if field.width.is_some() { field } else { full }, b'x', true, bits);
            }
            Specifier::Symbol => {
                self.take_number(8)?;
                self.pad(spaced, "", digits(format_args!("{bits:#x}")).as_bytes());
            }
            Specifier::ReturnAddress => self.address(1, &digits(format_args!("{bits:#x}")))?,
            Specifier::Ipv4 { is_fixed } => {
                let ([a, b, c, d], n) =
                    (bytes_or_zeros(scope, argument), 3 * usize::from(is_fixed));
                self.address(4, &digits(format_args!("{a:0n$}.{b:0n$}.{c:0n$}.{d:0n$}")))?;
            }
            Specifier::Ipv6 { has_colons } => {
                self.address(16, &ipv6(bytes_or_zeros(scope, argument), has_colons))?;
            }
        }
        Ok(())
    }

    fn integer(&mut self, field: Field, letter: u8, is_long: bool, bits: u64) {
        let (unsigned, signed) = if is_long {
            (bits, bits as i64)
        } else {
            ((bits as u32).into(), (bits as i32).into())
        };
        let (sign, digits) = match letter {
            b'u' => ("", digits(format_args!("{unsigned}"))),
            b'x' => ("", digits(format_args!("{unsigned:x}"))),
            b'X' => ("", digits(format_args!("{unsigned:X}"))),
            _ if signed < 0 => ("-", digits(format_args!("{}", signed.unsigned_abs()))),
            _ => (field.plus, digits(format_args!("{signed}"))),
        };
        self.pad(field, sign, digits.as_bytes());
    }

    /// Appends an address's `text`, or what fits of it if at least `least` bytes are left.
    fn address(&mut self, least: usize, text: &str) -> Result<(), Errno> {
        let len = text.len().min(self.room_of_at_least(least)? - 1);
        self.argument_bytes += len + 1;
        // Linux does not even count one that starts past the end of its buffer.
        if self.full_len < self.room.unwrap_or(MESSAGE_BYTES + 1) {
            self.push(&text.as_bytes()[..len]);
        }
        Ok(())
    }

    /// What is left of the buffer of arguments, which must be at least `least`.
    fn room_of_at_least(&self, least: usize) -> Result<usize, Errno> {
        let room = ARGUMENT_BYTES - self.argument_bytes;
        if room < least { Err(Errno::ENOSPC) } else { Ok(room) }
    }

    fn take_number(&mut self, bytes: usize) -> Result<(), Errno> {
        self.argument_bytes = self.argument_bytes.next_multiple_of(4);
        self.room_of_at_least(bytes)?;
        self.argument_bytes += bytes;
        Ok(())
    }

    fn pad(&mut self, field: Field, sign: &str, text: &[u8]) {
        let padding = field.width.unwrap_or(0).saturating_sub(sign.len() + text.len());
        let (before, zeros, after) = match field {
            Field { is_left: true, .. } => (0, 0, padding),
            Field { has_zeros: true, .. } => (0, padding, 0),
            _ => (padding, 0, 0),
        };
        self.extend(repeat_n(b' ', before));
        self.push(sign.as_bytes());
        self.extend(repeat_n(b'0', zeros));
        self.push(text);
        self.extend(repeat_n(b' ', after));
    }

    fn push(&mut self, text: &[u8]) {
        self.extend(text.iter().copied());
    }

    fn extend(&mut self, bytes: impl ExactSizeIterator<Item = u8>) {
        let unwanted = self.skipped.saturating_sub(self.full_len);
        self.full_len += bytes.len();
        self.kept.extend(bytes.skip(unwanted).take(MESSAGE_BYTES - self.kept.len()));
    }
}
