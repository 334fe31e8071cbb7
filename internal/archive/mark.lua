-- Changes the mark KEYS[1] if its revision is ARGV[1], or if that is "any"; "some" asks only that there is one.
-- It then lasts for ARGV[2] milliseconds, with the fields that follow. Returns 1 if it was changed.
local revision = redis.call('HMGET', KEYS[1], 'revision')[1] or ''
if ARGV[1] ~= revision and ARGV[1] ~= 'any' and (ARGV[1] ~= 'some' or revision == '') then return 0 end
-- A last field 'was' is not set: it is where the mark must still be.
if ARGV[#ARGV - 1] == 'was' then
  if (redis.call('HMGET', KEYS[1], 'upto')[1] or '0-0') ~= table.remove(ARGV) then return 0 end
  table.remove(ARGV)
end
redis.call('HDEL', KEYS[1], '') -- at maxmemory, a script may go on to write if it began with a removal
redis.call('HSET', KEYS[1], unpack(ARGV, 3))
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return 1
