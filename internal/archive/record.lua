-- Puts the archive ARGV[1] on record in the fields that follow ARGV[2], unless they name another and
-- that is not 1. Returns the one on record.
local id, replace = ARGV[1], ARGV[2] == '1'
redis.call('HDEL', KEYS[1], 'former:' .. id) -- at maxmemory, a script may go on to write if it began with a removal
for i = 3, #ARGV do
  local old = redis.call('HMGET', KEYS[1], ARGV[i])[1]
  if old and old ~= id and not replace then return old end
  if old and old ~= id then redis.call('HSET', KEYS[1], 'former:' .. old, 1) end
  redis.call('HSET', KEYS[1], ARGV[i], id)
end
return id
