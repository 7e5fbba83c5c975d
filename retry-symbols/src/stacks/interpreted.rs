//! Whose code the frames of Python, Node and the JVM are, and which test they are in. It goes by names, and opens no file.

use std::path::Path;

use retry_core::Frame;

/// Frames beyond one in these files only run the task, and did not ask for it.
const SCHEDULERS: [&str; 3] = ["/asyncio/events.py", "/asyncio/runners.py", "/uvloop/__init__.py"];
/// Packages that talk to peers for others. Where the program is itself installed as a package, it is the one outside these.
const CLIENTS: &str = "aiohappyeyeballs aiohttp anyio asyncpg backoff boto3 botocore cachecontrol eventlet gevent grpc \
    httpcore httpx kombu psycopg psycopg2 pymongo pymysql redis requests sqlalchemy tenacity urllib3 axios follow-redirects \
    got ioredis node-fetch pg undici httpclient httpclient5 httpcore5 okhttp okio okio-jvm";
/// What a frame of the JDK has for its binary.
const JDK: &str = "jdk";

fn file(frame: &Frame) -> &str {
    frame.file.as_deref().unwrap_or_default()
}

fn name(frame: &Frame) -> &str {
    frame.function.as_deref().and_then(|function| function.rsplit('.').next()).unwrap_or_default()
}

/// `lib/python3.12/…`, as opposed to a project that lies in a folder named `python3`.
fn is_standard_library(file: &str) -> bool {
    ["/lib/python3.", "/lib64/python3.", "<frozen ", "node:"].iter().any(|part| file.contains(part))
}

/// Marks the program's own frames, and gives the call site's place.
pub fn choose(frames: &mut [Frame]) -> Option<usize> {
    let task = frames.iter().position(|frame| SCHEDULERS.iter().any(|end| file(frame).ends_with(end)));
    let (task, outermost) = (task.unwrap_or(frames.len()), frames.last()?.clone());
    // The script that an installer writes for a package's command only calls that package.
    let is_launcher = name(&outermost) == "<module>"
        && Path::new(file(&outermost)).parent().is_some_and(|folder| folder.ends_with("bin"))
        && frames.iter().rev().nth(1).is_some_and(|called| called.package().is_some());
    for frame in &mut frames[..task] {
        let is_main = frame.file == outermost.file;
        // Libraries compile strings too.
        let is_generated = file(frame).starts_with('<') && !is_main;
        let is_library = frame.package().is_some() || frame.binary.is_some() || is_standard_library(file(frame));
        frame.own = !(frame.file.is_none() || is_library || is_generated || (is_main && is_launcher));
    }
    let is_client = |package: &str| CLIENTS.split_whitespace().any(|client| client == package);
    let frames = &frames[..task];
    (frames.iter().position(|frame| frame.own))
        .or_else(|| frames.iter().position(|frame| frame.package().is_some_and(|package| !is_client(package))))
        .or_else(|| frames.iter().rposition(|frame| frame.package().is_some()))
}

/// The line to show for an exception, whose frames may all be a library's.
pub fn thrown_at(mut frames: Vec<Frame>) -> Option<Frame> {
    let chosen = choose(&mut frames).filter(|&place| frames[place].own);
    let place = chosen.or_else(|| frames.iter().position(|frame| frame.binary.as_deref() != Some(JDK)))?;
    Some(frames.swap_remove(place))
}

/// The test function on a Python stack, named as its runner would name it, but for its parameters.
pub(super) fn python_test(frames: &[Frame]) -> Option<String> {
    let runner = |function: &str| frames.iter().rposition(|frame| name(frame) == function);
    let (pytest, unittest) = (runner("pytest_runtest_call"), runner("_callTestMethod"));
    let is_test = |frame: &&Frame| name(frame).starts_with("test") && frame.package().is_none();
    let test = frames[..pytest.or(unittest)?].iter().rfind(is_test)?;
    let (path, function) = (Path::new(file(test)), test.function.as_deref()?);
    if pytest.is_none() {
        return Some(format!("{}.{function}", path.file_stem()?.to_str()?));
    }
    let below = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path);
    Some(format!("{}::{}", below.display(), function.replace('.', "::")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each frame is `function file`. `S` stands for the standard library, and `P` for the installed packages.
    fn frames(frames: &[&str]) -> Vec<Frame> {
        let frame = |text: &&str| {
            let (function, file) = text.split_once(' ').unwrap();
            let file = file.replace("P/", "S/site-packages/").replace("S/", "/usr/lib/python3.12/");
            Frame { function: Some(function.into()), file: Some(file), line: Some(1), ..Frame::default() }
        };
        frames.iter().map(frame).collect()
    }

    #[test]
    fn the_call_site_is_the_programs_even_where_that_is_installed() {
        let [socket, client] = ["connect S/socket.py", "get P/requests/api.py"];
        let [server, launcher] = ["run P/gunicorn/app.py", "<module> /venv/bin/gunicorn"];
        for (stack, site) in [
            (&[socket, client, "pay /home/python3/shop.py", server, launcher][..], Some(2)),
            (&[socket, client, "pay P/shop/pay.py", server, launcher], Some(2)),
            (&[socket, "<module> /usr/local/bin/sync"], Some(1)),
            (&[socket, "__init__ <string>", "<module> /shop.py"], Some(2)),
            (&[socket, "ask <string>", "<module> <string>"], Some(1)),
            (&[socket, "dial P/anyio/tcp.py", "_run S/asyncio/events.py", "<module> /shop.py"], Some(1)),
            (&[socket, "_run S/asyncio/events.py", "<module> /shop.py"], None),
        ] {
            assert_eq!(choose(&mut frames(stack)), site, "{stack:?}");
        }
    }

    #[test]
    fn a_function_is_a_test_only_while_a_runner_calls_it_as_one() {
        let [helper, test] = ["test_connection /db.py", "Orders.test_pay /t/test_shop.py"];
        let [pytest, unittest] =
            ["pytest_runtest_call P/_pytest/runner.py", "TestCase._callTestMethod S/unittest/case.py"];
        let named = |stack: &[&str]| python_test(&frames(stack));
        assert_eq!(named(&[helper, test, unittest, pytest]).unwrap(), "/t/test_shop.py::Orders::test_pay");
        assert_eq!(named(&[helper, test, unittest]).unwrap(), "test_shop.Orders.test_pay");
        assert_eq!(named(&[helper, "pytest_runtest_setup P/_pytest/runner.py"]), None);
    }
}
