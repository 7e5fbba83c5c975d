// `queues.js bull|mongo`: Node's clients of a server on port 8080. They are found through NODE_PATH.
'use strict';

/** @param {string} name @returns {any} */
const need = (name) => require(name);

async function bull() {
  const { Queue, Worker } = need('bullmq');
  const connection = { host: '127.0.0.1', port: 8080 };
  let failures = 0;
  await new Queue('paint', { connection }).add('wall', { card: 'hunter2' }, { attempts: Number(process.argv[3]) });
  const work = async () => {
    if (++failures === 25) process.exit(0);
    throw new Error('wet');
  };
  await new Worker('paint', work, { connection, autorun: false }).run();
}

async function mongo() {
  const client = new (need('mongodb').MongoClient)('mongodb://127.0.0.1:8080');
  const orders = client.db('shop').collection('orders');
  for (let order = 0; order < 50; order++) await orders.findOne({ _id: order });
  const data = { failCommands: ['insert'], errorCode: 13 };
  await client.db('admin').command({ configureFailPoint: 'failCommand', mode: { times: 6 }, data });
  for (let attempt = 0; attempt < 6; attempt++) {
    await orders.insertOne({ _id: 99, at: new Date() }).catch(() => new Promise((wake) => setTimeout(wake, 50)));
  }
  await client.close();
}

(process.argv[2] === 'bull' ? bull : mongo)();
