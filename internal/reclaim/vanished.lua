-- Acknowledges for the group ARGV[1] those of the other ARGV that are no longer entries, and
-- returns how many of them were pending.
local cleared = 0
for i = 2, #ARGV do
  if #redis.call('XRANGE', KEYS[1], ARGV[i], ARGV[i]) == 0 then
    cleared = cleared + redis.call('XACK', KEYS[1], ARGV[1], ARGV[i])
  end
end
return cleared
