#!/bin/sh
# `broker.sh PORT [SETTING...]`: a Kafka of one node, with its data in ./kafka. Its jars are in $KAFKA.
set -eu
port=$1
shift
mkdir -p kafka
controller=127.0.0.1:$((port + 1))
printf '%s\n' process.roles=broker,controller node.id=1 "controller.quorum.voters=1@$controller" \
    "listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://$controller" controller.listener.names=CONTROLLER \
    log.dirs=kafka/data offsets.topic.replication.factor=1 offsets.topic.num.partitions=1 \
    group.initial.rebalance.delay.ms=0 "$@" >kafka/settings
set -- java -Xmx512m -XX:+UseSerialGC -XX:-UsePerfData -cp "$KAFKA/*"
test -d kafka/data || "$@" kafka.tools.StorageTool format -t retryscoperetryscope0A -c kafka/settings
exec "$@" kafka.Kafka kafka/settings
