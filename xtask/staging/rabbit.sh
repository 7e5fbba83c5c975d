#!/bin/sh
# `rabbit.sh PORT`: a RabbitMQ with its data in ./rabbit.
set -eu
mkdir -p rabbit
cd rabbit
echo '[].' >plugins
export HOME="$PWD" RABBITMQ_MNESIA_BASE="$PWD" RABBITMQ_LOG_BASE="$PWD" RABBITMQ_LOGS=-
export RABBITMQ_ENABLED_PLUGINS_FILE="$PWD/plugins" RABBITMQ_CONFIG_FILE="$PWD/none"
export RABBITMQ_NODENAME=staging@localhost RABBITMQ_NODE_IP_ADDRESS=127.0.0.1 RABBITMQ_NODE_PORT="$1"
# One scheduler that does not spin, and no name server that would outlive the broker.
export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+S 1 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false'
epmd -address 127.0.0.1 &
trap 'kill $names' EXIT
names=$!
/usr/lib/rabbitmq/bin/rabbitmq-server &
broker=$!
trap 'kill $broker; wait $broker' INT TERM
wait $broker
