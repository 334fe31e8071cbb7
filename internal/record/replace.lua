-- Replaces the record if it is at the revision ARGV[1].
if (redis.call('HMGET', KEYS[1], 'revision')[1] or '') ~= ARGV[1] then return 0 end
-- At maxmemory, a script may go on to write if it began with a DEL. That must not be all that it may do.
local fields = {'HSET', KEYS[1], 'format', ARGV[2], 'revision', ARGV[3], 'policies', ARGV[4]}
local written = redis.pcall(unpack(fields))
if type(written) == 'table' then
  if not string.find(written.err, 'OOM') then return written end
  redis.call('DEL', KEYS[1])
  redis.call(unpack(fields))
end
return 1
