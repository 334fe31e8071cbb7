-- Makes the entry ARGV[2] of the stream KEYS[1] pending again in the group ARGV[1], as long
-- idle and never delivered, and removes its dead letter ARGV[3] from KEYS[2]. Returns 0,
-- changing nothing, if the entry is gone.
local key, group, id = KEYS[1], ARGV[1], ARGV[2]
if #redis.call('XRANGE', key, id, id) == 0 then return 0 end
redis.call('XCLAIM', key, group, 'streamguard-replay', 0, id, 'TIME', 1, 'RETRYCOUNT', 0, 'FORCE', 'JUSTID')
redis.call('XDEL', KEYS[2], ARGV[3])
return 1
