//! The servers and libraries that Debian lacks: Kafka, MongoDB, and two of Node's clients.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::host;

/// As in `xtask/kafka/pom.xml`.
const KAFKA: &str = "4.4.0";
const MONGODB: &str = "7.0.34";
const NODE_PACKAGES: [&str; 3] = ["bullmq@6.9.0", "ioredis@5.11.1", "mongodb@6.22.0"];

/// What Debian does have.
pub const PROGRAMS: &[(&str, &str)] = &[
    ("/usr/lib/python3/dist-packages/celery", "python3-celery"),
    ("/usr/lib/python3/dist-packages/confluent_kafka", "python3-confluent-kafka"),
    ("/usr/lib/python3/dist-packages/pika", "python3-pika"),
    ("/usr/lib/python3/dist-packages/pymongo", "python3-pymongo"),
    ("/usr/lib/rabbitmq", "rabbitmq-server"),
];

/// A folder with Kafka's jars, and with our `Traffic` client in one more.
pub fn kafka(shell: &Shell) -> Result<PathBuf> {
    host::require(shell, &[("javac", "default-jdk-headless"), ("mvn", "maven")])?;
    let (jars, classes) = (host::cache(shell)?.join(format!("kafka-{KAFKA}")), shell.create_temp_dir()?);
    let (own, classes) = (jars.join("traffic.jar"), classes.path());
    if !own.exists() {
        cmd!(shell, "mvn -q -B -f xtask/kafka/pom.xml dependency:copy-dependencies -DoutputDirectory={jars}").run()?;
    }
    cmd!(shell, "javac -Xlint:all -Werror -proc:none -cp {jars}/* -d {classes} xtask/kafka/Traffic.java").run()?;
    cmd!(shell, "jar --create --file {own} -C {classes} .").run()?;
    Ok(jars)
}

/// Installs all that the brokers' tests need, and gives the variables by which they find it.
pub fn for_tests(shell: &Shell) -> Result<[(&'static str, PathBuf); 3]> {
    host::require(shell, PROGRAMS)?;
    let (mongodb, node) = (host::cache(shell)?.join(format!("mongodb-{MONGODB}")), host::cache(shell)?.join("node"));
    if !mongodb.join("bin/mongod").exists() {
        cmd!(shell, "micromamba create -q -y -p {mongodb} -c conda-forge mongodb={MONGODB}")
            .ignore_stdout()
            .run()
            .context("MongoDB comes from conda-forge: install micromamba")?;
    }
    cmd!(shell, "npm install --silent --ignore-scripts --no-audit --no-fund --prefix {node} {NODE_PACKAGES...}")
        .run()?;
    Ok([
        ("RETRYSCOPE_TEST_KAFKA", kafka(shell)?),
        ("RETRYSCOPE_TEST_MONGOD", mongodb.join("bin/mongod")),
        ("RETRYSCOPE_TEST_NODE_PATH", node.join("node_modules")),
    ])
}
