-- Adds to the notes KEYS[2] of the stream KEYS[1], and has them last. A loss up to an ID, if one is
-- given, is accounted for from now on. Returns up to where losses were accounted for before, and until when a purge was at work.
local lasts, lost = tonumber(take()), take()
if redis.call('TYPE', KEYS[1]).ok ~= 'stream' then return {'0-0', 0} end
local accounted = redis.call('HMGET', KEYS[2], 'lost')[1] or '0-0'
redis.call('HDEL', KEYS[2], '') -- at maxmemory, a script may go on to write if it began with a removal
if older(accounted, lost) then redis.call('HSET', KEYS[2], 'lost', lost) end
while taken < #ARGV do redis.call('HSET', KEYS[2], take(), take()) end
if redis.call('PTTL', KEYS[2]) < lasts then redis.call('PEXPIRE', KEYS[2], decimal(lasts)) end
return {accounted, tonumber(redis.call('HMGET', KEYS[2], 'purged')[1] or 0)}
