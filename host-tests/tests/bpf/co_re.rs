//! CO-RE: each kind of relocation against a host's types, and the types that are built in.

use std::fmt::Write;

use stillpoint_bpf::{ErrorKind, FaultKind, Image, Program};
use stillpoint_tests::bpf::{Clang, Engine, call, helpers, instantiate, limits, load, read_elf};

use crate::objects::range_of;

/// What libbpf's `bpf_core_read.h` does, in short.
const MACROS: &str = "
    #define CO_RE __attribute__((preserve_access_index))
    #define FIELD(type, field, kind) __builtin_preserve_field_info(((type *)0)->field, kind)
    #define OFFSET(type, field) FIELD(type, field, 0)
    #define SIZE(type, field) FIELD(type, field, 1)
    #define HAS(type, field) FIELD(type, field, 2)
    #define EXISTS(type) __builtin_preserve_type_info(*(typeof(type) *)0, 0)
    #define TYPE_SIZE(type) __builtin_preserve_type_info(*(typeof(type) *)0, 1)
    #define MATCHES(type) __builtin_preserve_type_info(*(typeof(type) *)0, 2)
    #define HAS_VALUE(type, name) __builtin_preserve_enum_value(*(typeof(type) *)name, 0)
    #define VALUE(type, name) __builtin_preserve_enum_value(*(typeof(type) *)name, 1)
";

const HOST: &str = "
    struct inner { u16 pad; u8 bytes[3][4]; };
    enum colour { RED = 5, GREEN___twin = -2 };
    enum wide { HUGE = 1ull << 40 };
    struct task {
        u32 pad;
        union { struct { u16 other, hidden; }; u32 whole; };
        struct inner inner[2];
        s16 nice;
        u8 small;
        u64 : 3, straddling : 13;
        s32 negative : 5;
        enum colour colour;
        struct task *next;
        int (*run)(struct task *, int);
        u16 rest[];
    } task;
    typedef struct task *handle;
    handle a_handle;
    enum wide wide;
    struct twin { u32 both, first; } one;
    struct twin___2 { u32 both, second, first; } two;
    struct far { u8 pad[40000]; u8 byte; } far;";

fn object(source: &str) -> Vec<u8> {
    Clang::default().source(&format!("{MACROS}\n{source}"))
}

fn relocated(source: &str, host: &[u8]) -> Image<'static> {
    let mut image = read_elf(&object(source));
    image.relocate(Some(host)).unwrap();
    image
}

/// Each expression of `mem`, whose bytes count up from 0, gives its result against [`HOST`].
#[track_caller]
fn check(types: &str, rows: &[(&str, Result<u64, FaultKind>)]) {
    let mut source = types.to_owned();
    for (index, (expression, _)) in rows.iter().enumerate() {
        write!(source, "\nu64 row{index}(void *mem) {{ return {expression}; }}").unwrap();
    }
    let image = relocated(&source, &object(HOST));
    let names: Vec<String> = (0..rows.len()).map(|index| format!("row{index}")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let program = Program::with_entries(&image, &helpers(), &names).unwrap();
    for engine in Engine::selected() {
        let mut instance = instantiate(&engine.prepare(&program).unwrap(), &limits());
        for ((entry, ..), (expression, expected)) in program.entries().zip(rows) {
            let result =
                instance.call(entry, &mut std::array::from_fn::<u8, 200, _>(|at| at as u8));
            assert_eq!(crate::outcome(result), *expected, "{engine:?}: {expression}");
        }
    }
}

#[test]
fn fields_are_found_by_their_names() {
    let types = "
        struct part { u8 bytes[9][4]; } CO_RE;
        typedef struct task___mine {
            struct { u16 hidden; } CO_RE;
            struct part inner[3];
            u32 gone, next;
            u16 rest[4];
        } CO_RE other_name;
        #define T struct task___mine";
    check(
        types,
        &[
            ("OFFSET(T, hidden)", Ok(6)),
            ("((T *)mem)->hidden", Ok(0x0706)),
            ("*__builtin_preserve_access_index(&((T *)mem)[1].hidden)", Ok(0x4746)),
            ("OFFSET(T, inner[1].bytes[2][3])", Ok(8 + 14 + 2 + 11)),
            ("SIZE(T, inner)", Ok(28)),
            ("OFFSET(T, rest[3])", Ok(64 + 6)),
            ("(((T *)mem)->hidden = 0xabcd, ((volatile u16 *)mem)[3])", Ok(0xabcd)),
            ("HAS(T, hidden)", Ok(1)),
            ("HAS(T, gone)", Ok(0)),
            ("HAS(T, next)", Ok(0)),
            ("HAS(T, inner[2].bytes)", Ok(0)),
            ("HAS(T, gone) ? ((T *)mem)->gone : 42", Ok(42)),
            ("((T *)mem)->gone", Err(FaultKind::Trap)),
            ("OFFSET(T, inner[0].bytes[3])", Err(FaultKind::Trap)),
        ],
    );
}

#[test]
fn an_access_takes_the_hosts_size_where_that_keeps_the_value() {
    let types = "struct task { u64 small; u8 whole; int nice; u64 straddling; } CO_RE;";
    check(
        types,
        &[
            ("((struct task *)mem)->small", Ok(38)),
            ("((struct task *)mem)->whole", Ok(0x0706_0504)),
            ("((struct task *)mem)->nice", Err(FaultKind::Trap)),
            ("((struct task *)mem)->straddling", Err(FaultKind::Trap)),
            ("OFFSET(struct task, nice)", Ok(36)),
        ],
    );
}

#[test]
fn a_bit_field_has_a_load_and_two_shifts() {
    let types = "struct task { u8 straddling : 1; u32 negative; u16 nice; } CO_RE;
                 #define F(field, kind) FIELD(struct task, field, kind)
                 #define ALL(f) F(f, 0) * 1000000 + F(f, 1) * 100000 + F(f, 3) * 10000 + F(f, 4) * 100 + F(f, 5)";
    // Its bits are 320 to 332, and 333 to 337.
    check(
        types,
        &[
            ("ALL(straddling)", Ok(40_805_151)),
            ("ALL(negative)", Ok(40_414_659)),
            ("ALL(nice)", Ok(36_214_848)),
        ],
    );
}

#[test]
fn types_exist_match_and_have_sizes() {
    let types = "
        struct task { int nothing; };
        union task___union { u32 pad; };
        struct none { int nothing; };
        typedef struct none *handle;
        typedef u32 handle___number;
        enum colour { RED };
        enum colour___more { RED___more, BLUE };
        struct task___part {
            union { struct { u16 hidden; }; };
            s16 nice;
            enum colour colour;
            struct task *next;
            int (*run)(struct task *, int);
        };
        struct task___sign { u16 nice; };
        struct task___values { enum colour___more colour; };
        struct task___pointee { struct none *next; };
        struct task___parameters { int (*run)(struct task *, u64); };
        struct inner___len { u8 bytes[3][5]; };";
    check(
        types,
        &[
            ("EXISTS(struct task)", Ok(1)),
            ("EXISTS(union task___union)", Ok(0)),
            ("EXISTS(struct none)", Ok(0)),
            ("EXISTS(handle)", Ok(1)),
            ("EXISTS(handle___number)", Ok(0)),
            ("TYPE_SIZE(struct task)", Ok(64)),
            ("TYPE_SIZE(struct none)", Ok(0)),
            ("__builtin_btf_type_id(*(struct task *)0, 1) != 0", Ok(1)),
            ("__builtin_btf_type_id(*(struct none *)0, 1)", Ok(0)),
            ("__builtin_btf_type_id(*(struct none *)0, 0) != 0", Ok(1)),
            ("MATCHES(struct task___part)", Ok(1)),
            ("MATCHES(struct task)", Ok(0)),
            ("MATCHES(struct task___sign)", Ok(0)),
            ("MATCHES(struct task___values)", Ok(0)),
            ("MATCHES(struct task___pointee)", Ok(0)),
            ("MATCHES(struct task___parameters)", Ok(0)),
            ("MATCHES(struct inner___len)", Ok(0)),
        ],
    );
}

#[test]
fn enumerators_have_the_hosts_values() {
    check(
        "enum colour___mine { GREEN, RED___mine, BLUE }; enum wide { HUGE };",
        &[
            ("VALUE(enum colour___mine, RED___mine)", Ok(5)),
            ("VALUE(enum colour___mine, GREEN)", Ok(-2i64 as u64)),
            ("VALUE(enum wide, HUGE)", Ok(1 << 40)),
            ("HAS_VALUE(enum colour___mine, GREEN)", Ok(1)),
            ("HAS_VALUE(enum colour___mine, BLUE)", Ok(0)),
            ("VALUE(enum colour___mine, BLUE)", Err(FaultKind::Trap)),
        ],
    );
}

#[test]
fn a_poisoned_instruction_says_what_the_host_lacks() {
    let source = "struct task___new { struct { u32 id[2]; } CO_RE group; } CO_RE;
                  u64 entry(struct task___new *task) { return task->group.id[1]; }";
    let image = relocated(source, &object(HOST));
    for engine in Engine::selected() {
        let program = load(&image, engine);
        let fault = call(&mut instantiate(&program, &limits()), &mut [0; 8]).unwrap_err();
        let text = program.explain(&fault).to_string();
        assert!(text.starts_with("trap\n  at ") && text.contains("in entry: u64 entry"), "{text}");
        assert!(text.ends_with("\n  note: the host's types have no `task.group.id[1]`"), "{text}");
    }
}

#[test]
fn what_has_no_one_answer_refuses_only_the_entry_that_asks() {
    let source = "struct twin { u32 first, both; } CO_RE; struct far { u8 byte; } CO_RE;
                  u64 agreed(struct twin *it) { return it->both; }
                  u64 disputed(struct twin *it) { return it->first; }
                  u64 distant(struct far *it) { return it->byte; }";
    let image = relocated(source, &object(HOST));
    let link =
        |name| Program::with_entries(&image, &helpers(), &[name]).map_err(|it| it.to_string());
    assert!(link("agreed").is_ok());
    assert!(link("disputed").unwrap_err().contains("`twin`: the host has several types of this"));
    assert!(link("distant").unwrap_err().contains("`far`: CO-RE's answer does not fit"));
}

#[test]
fn the_hosts_types_are_raw_btf_or_an_elf_file() {
    let (host, source) = (
        object(HOST),
        "struct task { u8 small; } CO_RE; u64 entry(void) { return OFFSET(struct task, small); }",
    );
    let mut image = read_elf(&object(source));
    let mut refusal = |file: &[u8]| image.relocate(Some(file)).unwrap_err().to_string();
    assert!(refusal(b"not BTF at all").starts_with("`the host's BTF`: damaged input"));
    assert!(refusal(&Clang::default().with(&["-g0"]).source(HOST)).contains("no section `.BTF`"));
    image.relocate(Some(&host[range_of(&host, ".BTF")])).unwrap();
    crate::check_image(&image, Ok(38));
    assert!(image.relocate(None).unwrap_err().to_string().contains("relocated already"));
}

/// Each struct has its predecessor twice, so a search that tried every way would take 2^25 steps.
#[test]
fn a_search_has_a_budget() {
    let mut types = String::from("struct s0 {};");
    (1..=25).for_each(|n| write!(types, "struct s{n} {{ struct s{} a, b; }};", n - 1).unwrap());
    let mut image =
        read_elf(&object(&format!("{types} u64 entry(void) {{ return MATCHES(struct s25); }}")));
    let error = image.relocate(Some(&object(&format!("{types} struct s25 it;")))).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::TooLarge { .. }), "{error}");
}

/// No change of a byte, in the object's types and relocations or in the host's types, causes a panic.
#[test]
fn damaged_types_give_errors() {
    let program = object(
        "enum e { A }; struct s { union { u8 bytes[2]; u32 bits : 3; } CO_RE; enum e (*f)(struct s *); } CO_RE it;
         u64 entry(struct s *s) { return s->bytes[1] + FIELD(struct s, bits, 4) + MATCHES(struct s) + VALUE(enum e, A); }",
    );
    let (types, extension) = (range_of(&program, ".BTF"), range_of(&program, ".BTF.ext"));
    let strings = u32::from_le_bytes(*program[types.start + 20..].first_chunk().unwrap()) as usize;
    let link = |object: &[u8], host: &[u8]| {
        let mut image = Image::from_elf(object, &stillpoint_alloc::System)?;
        image.relocate(Some(host)).and_then(|()| Program::new(&image, &helpers()))
    };
    assert!(link(&program, &program).is_ok());
    // The strings come last, and so do the four relocations. Most of a word's meaning is in its ends.
    let places = (types.start..types.end - strings).chain(extension.end - 64..extension.end);
    let mut refused = 0;
    for at in places.filter(|at| matches!((at - types.start) % 4, 0 | 3)) {
        let mut damaged = program.clone();
        damaged[at] = if damaged[at] == 0 { 0xff } else { damaged[at] - 1 };
        refused += usize::from(link(&damaged, &damaged).is_err());
    }
    assert!(refused > 50, "{refused}");
}

/// Linux's own headers ask for the fields that are built in, and relocation must change nothing. Those for programs
/// lack `vlan_hdr`, `frag_hdr`, `gre_base_hdr`, and what is newer than Debian's.
#[test]
fn the_built_in_types_are_those_of_linuxs_headers() {
    let fields = "
        xdp_md data data_end data_meta ingress_ifindex rx_queue_index egress_ifindex;
        __sk_buff len pkt_type mark queue_mapping protocol vlan_present vlan_tci vlan_proto priority
            ingress_ifindex ifindex tc_index cb hash tc_classid data data_end napi_id family remote_ip4
            local_ip4 remote_ip6 local_ip6 remote_port local_port data_meta flow_keys tstamp wire_len
            gso_segs sk gso_size tstamp_type hwtstamp;
        bpf_fib_lookup family l4_protocol sport dport tot_len mtu_result ifindex tos flowinfo rt_metric
            ipv4_src ipv6_src ipv4_dst ipv6_dst h_vlan_proto h_vlan_TCI smac dmac;
        bpf_tunnel_key tunnel_id remote_ipv4 remote_ipv6 tunnel_tos tunnel_ttl tunnel_ext tunnel_label
            local_ipv4 local_ipv6;
        bpf_sock_tuple ipv4.daddr ipv4.dport ipv6.daddr ipv6.dport;
        bpf_redir_neigh nh_family ipv4_nh ipv6_nh;
        bpf_devmap_val ifindex bpf_prog.fd;
        bpf_cpumap_val qsize bpf_prog.id;
        ethhdr h_dest h_source h_proto;
        arphdr ar_hrd ar_pro ar_hln ar_pln ar_op;
        icmphdr type code checksum un.echo.id un.echo.sequence un.gateway un.frag.mtu un.reserved;
        icmp6hdr icmp6_type icmp6_code icmp6_cksum icmp6_pointer icmp6_maxdelay icmp6_identifier
            icmp6_sequence icmp6_router icmp6_solicited icmp6_override icmp6_ndiscreserved icmp6_hop_limit
            icmp6_addrconf_managed icmp6_addrconf_other icmp6_router_pref icmp6_rt_lifetime;
        iphdr ihl version tos tot_len id frag_off ttl protocol check saddr daddr;
        ipv6hdr priority version flow_lbl payload_len nexthdr hop_limit saddr daddr.in6_u.u6_addr16;
        ipv6_opt_hdr nexthdr hdrlen;
        udphdr source dest len check;
        tcphdr source dest seq ack_seq res1 doff fin syn rst psh ack urg ece cwr window check urg_ptr";
    let mut source = String::from(
        // Some of the headers want the system's sockets, only for this struct.
        "#define _SYS_SOCKET_H\nstruct sockaddr { char bytes[16]; };
         #pragma clang attribute push (__attribute__((preserve_access_index)), apply_to = record)\n",
    );
    for header in ["bpf", "icmp", "icmpv6", "if_arp", "if_ether", "ip", "ipv6", "tcp", "udp"] {
        writeln!(source, "#include <linux/{header}.h>").unwrap();
    }
    source += &format!("#pragma clang attribute pop\n{MACROS} void entry(volatile long *out) {{\n");
    for mut words in fields.split(';').map(str::split_whitespace) {
        let name = words.next().unwrap();
        writeln!(source, "*out = TYPE_SIZE(struct {name});").unwrap();
        for field in words {
            // These give the field's last bit, whichever load clang chooses for it.
            let info = |kind| format!("FIELD(struct {name}, {field}, {kind})");
            let (offset, size, left) = (info(0), info(1), info(4));
            let is_number = format!("__builtin_classify_type(((struct {name} *)0)->{field}) == 1");
            writeln!(
                source,
                "*++out = __builtin_choose_expr({is_number}, 8 * {offset} - {left}, 1000 * {offset} + {size});"
            )
            .unwrap();
        }
        source += "out++;\n";
    }
    source += "*++out = VALUE(enum xdp_action, XDP_REDIRECT);
               *++out = VALUE(enum bpf_adj_room_mode, BPF_ADJ_ROOM_MAC);
               *++out = VALUE(enum bpf_hdr_start_off, BPF_HDR_START_NET);
               *++out = VALUE(enum bpf_func_id, BPF_FUNC_loop); }";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("headers.c");
    std::fs::write(&path, source).unwrap();
    let object = Clang::default().with(&["-I/usr/include/x86_64-linux-gnu"]).file(&path);

    let answers = |host: Option<&[u8]>| {
        let (mut image, mut out) = (read_elf(&object), vec![0; 2048]);
        image.relocate(host).unwrap();
        call(&mut instantiate(&load(&image, Engine::Interp), &limits()), &mut out).unwrap();
        out
    };
    let own = answers(Some(&object));
    assert_eq!(own[..8], 24u64.to_le_bytes());
    assert_eq!(answers(None), own);
}
