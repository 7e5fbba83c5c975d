# `fibers.rb PORT`: each fiber yields inside SSL_read, where a session ticket is handed over, and is resumed out of turn.
require 'openssl'
require 'socket'

context = OpenSSL::SSL::SSLContext.new
context.session_cache_mode = OpenSSL::SSL::SSLContext::SESSION_CACHE_CLIENT
context.session_new_cb = proc { Fiber.yield }
fibers = Array.new(3) do
  Fiber.new do
    connection = OpenSSL::SSL::SSLSocket.new(TCPSocket.new('127.0.0.1', ARGV[0].to_i), context).connect
    connection.syswrite("GET /busy HTTP/1.1\r\nHost: shop\r\n\r\n")
    raise 'no reply' unless connection.sysread(4096).start_with?('HTTP/1.1 ')

    connection.to_io.close
  end
end
turns = 0
until (fibers = fibers.select(&:alive?)).empty?
  fibers.each(&:resume)
  turns += 1
end
raise 'no fiber yielded' if turns < 2

puts 'ruby is unharmed'
