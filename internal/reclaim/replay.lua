-- Gives the dead letter ARGV[1] of KEYS[2] back to its group in the stream KEYS[1].
-- ARGV[2] is "restore", "restore and keep" (the letter), or "copy". Returns what came of it.
local key, dead, how = KEYS[1], KEYS[2], ARGV[2]
local HEADER = 10
local letter = redis.call('XRANGE', dead, ARGV[1], ARGV[1])[1]
if not letter then return 'taken' end -- by another replay
local stored = letter[2]
local group, id, plain = stored[4], stored[6], stored[HEADER] == 'plain'
redis.call('XPENDING', key, group, id, id, 1) -- fails if the group is gone

-- With IDs that producers choose, another entry may have the original's by now.
local function is_original(fields)
  if not plain then return packed(fields) == stored[HEADER + 2] end
  for i = 1, math.max(#fields, #stored - HEADER) do
    if fields[i] ~= stored[HEADER + i] then return false end
  end
  return true
end

if how == 'copy' then
  if not plain then return 'too wide' end
  redis.call('XADD', key, '*', unpack(stored, HEADER + 1))
else
  local entry = redis.call('XRANGE', key, id, id)[1]
  if not entry or not is_original(entry[2]) then return 'gone' end
  redis.call('XCLAIM', key, group, 'streamguard-replay', 0, id, 'TIME', 1, 'RETRYCOUNT', 0, 'FORCE', 'JUSTID')
end
if how ~= 'restore and keep' then redis.call('XDEL', dead, ARGV[1]) end
return 'done'
