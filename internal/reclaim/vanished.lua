-- Acknowledges for the group ARGV[1] those of the other ARGV that are no longer entries, and
-- returns how many are not. From 7.0 on, an XCLAIM just before has dropped them already.
local gone = 0
for i = 2, #ARGV do
  if #redis.call('XRANGE', KEYS[1], ARGV[i], ARGV[i]) == 0 then
    redis.call('XACK', KEYS[1], ARGV[1], ARGV[i])
    gone = gone + 1
  end
end
return gone
