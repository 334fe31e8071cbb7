-- Removes the oldest entries of KEYS[1], which are durable in the archive, and moves the mark KEYS[2]
-- past them; or nothing, unless they are still the very ones that were read and may all go.
local key, mark, revision, lasts = KEYS[1], KEYS[2], take(), take()
local first, last, digest, n, keep, gone = take(), take(), take(), tonumber(take()), tonumber(take()), tonumber(take())
local protects, ignored = take() == '1', takeSet()
if redis.call('HMGET', mark, 'revision')[1] ~= revision or redis.call('TYPE', key).ok ~= 'stream' then return 0 end

local info = named(redis.call('XINFO', 'STREAM', key))
local newest = redis.call('XRANGE', key, last, last)[1]
if not newest or info['first-entry'][1] ~= first or info.length - n < keep then return 0 end
if redis.sha1hex(table.concat(newest[2])) ~= digest then return 0 end
-- If nothing has left the stream since, they need not be counted.
if (info['entries-added'] or -1) - info.length ~= gone and count(key, first, last, n + 1) ~= n then return 0 end
local lowest = protects and floor(key, ignored)
if lowest and not older(last, lowest) then return 0 end

-- Scripts do not roll back, so this shows that the trim is permitted. At maxmemory, it also lets the mark be written.
redis.call('XTRIM', key, 'MAXLEN', decimal(info.length))
redis.call('HSET', mark, 'upto', last, 'moved', decimal((redis.call('HMGET', mark, 'moved')[1] or 0) + n))
redis.call('PEXPIRE', mark, lasts)
return redis.call('XTRIM', key, 'MAXLEN', decimal(info.length - n))
