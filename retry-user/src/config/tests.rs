use super::*;

fn mistake(text: &str) -> String {
    Config::parse(text).err().map_or("no mistake".into(), |mistake| mistake.explain(text))
}

fn keys(table: &Table) -> Vec<String> {
    let with_inner = |(key, value): (&String, &Value)| match value {
        Value::Table(inner) => keys(inner).iter().map(|inner| format!("{key}.{inner}")).collect(),
        _ => vec![key.clone()],
    };
    table.iter().flat_map(with_inner).collect()
}

#[test]
fn the_printed_defaults_are_the_defaults_and_leave_none_out() {
    let [printed, real] =
        [toml::from_str(DEFAULTS).unwrap(), File::default()].map(|file| Table::try_from(file).unwrap());
    assert_eq!(printed, real);
    let listed = keys(&toml::from_str(DEFAULTS).unwrap());
    assert_eq!(keys(&real).into_iter().find(|key| !listed.contains(key)), None);
}

#[test]
fn the_commented_examples_are_valid() {
    let is_example = |line: &&str| line.contains(" = ") || line.starts_with("[[");
    let lines: Vec<_> =
        DEFAULTS.lines().map(|line| line.strip_prefix("# ").filter(is_example).unwrap_or(line)).collect();
    let settings = Config::parse(&lines.join("\n")).unwrap().settings;
    assert_eq!([settings.names.to_vec().len(), settings.overrides.len(), settings.ignore_rules.len()], [1; 3]);
}

#[test]
fn an_override_changes_only_what_it_names() {
    let text = "[findings.tight_loop]\nwaits = 50\nrate = 9\n[[override]]\nservice = 'a'\nfindings.tight_loop.rate = 3";
    let settings = Config::parse(text).unwrap().settings;
    let [own, overridden] = [&settings, &settings.overrides[0].1].map(|it| &it.findings.tight_loop);
    assert_eq!([(own.waits, own.rate), (overridden.waits, overridden.rate)], [(50, 9.0), (50, 3.0)]);
}

#[test]
fn a_mistake_names_its_line_and_what_was_meant() {
    for (text, expected) in [
        ("\n[findings.tight_loop]\nwait = 5", "3: unknown key `wait`; did you mean `waits`?"),
        ("[findings.tightloop]", "1: unknown key `tightloop`; did you mean `tight_loop`?"),
        ("[daemon]\nhold = '1m'", "`hold` is a key of [metrics]."),
        ("[[override]]\ntarget = 'a'\nfindings.storm.lops = 1", "3: unknown key `lops`; did you mean `loops`?"),
        (
            "[[ignore]]\nkind = ['unbound']",
            "2: `kind = ['unbound']`: unknown value `unbound`; did you mean `unbounded`?",
        ),
        ("[metrics]\nhold = 300", "2: `hold = 300`: expected a time in quotes"),
        ("[findings.storm]\nbudget_share = 20", "2: `budget_share = 20`: expected a share from 0 to 1"),
        ("[findings.storm]\nbudget_floor = nan", "2: `budget_floor = nan`: expected a number of 0 or more"),
        ("[findings.tight_loop]\nwaits = 0", "2: `waits = 0`: expected a whole number from 1 to 120"),
        ("[findings.unbounded]\nattempts = -1", "expected a whole number of 1 or more"),
        ("[daemon]\nlisten = 'localhost'", "2: `listen = 'localhost'`: expected an address and port"),
        ("[names]\n'10.0.3/24' = 'db'", "2: `'10.0.3/24' = 'db'`: `10.0.3/24` is no address"),
        ("[names]\n'10.0.3.1' = 'my db'", "2: `'10.0.3.1' = 'my db'`: a name is letters"),
        ("\n\n[[ignore]]", "3: `[[ignore]]`: this would ignore everything"),
        ("[history]\nmax_size = 'big'", "2: `max_size = 'big'`: expected a size"),
        ("[daemon]\nprobes = ['syscalls', 'tls']", r#""tls" needs "sockets" too"#),
        ("[daemon", "1: `[daemon`: "),
    ] {
        assert!(mistake(text).contains(expected), "{text:?} gave {:?}", mistake(text));
    }
}

#[test]
fn how_an_editor_saved_it_makes_no_difference() {
    let windows = DEFAULTS.replace('\n', "\r\n");
    let utf16 = [0xfeff].into_iter().chain(windows.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}{windows}").into_bytes(), utf16] {
        assert_eq!(text_file::decode(&bytes).as_deref(), Ok(DEFAULTS));
    }
    assert_eq!(text_file::decode(b"a = 1\n# caf\xe9\n"), Err(2));
}
