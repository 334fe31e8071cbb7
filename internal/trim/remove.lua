-- Runs a client's command if it takes nothing protected, as each rules.Check says.
-- Returns the command's reply, the length of each stream that it took, and their oldest and newest IDs; or nothing, if a check fails.
local PAGE, WORDS = 1000, 4000
local home = take()
local selected, ends = home, {}

local function select(db)
  if db ~= selected then redis.call('SELECT', db) end
  selected = db
end

local function isPending(key, group, from, to, consumer)
  local words = {'XPENDING', key, group, from, to, '1', consumer}
  return #redis.call(unpack(words)) > 0
end

-- promises reports whether the replay promise covers an entry, and so all that are newer.
local function promises(key, id, promised, minLen)
  if promised ~= '' and not older(id, promised) then return true end
  if minLen == 0 then return false end
  local upTo = count(key, '-', id, PAGE)
  return redis.call('XLEN', key) - upTo < minLen or upTo == PAGE and count(key, id, '+', minLen + 1) <= minLen
end

-- check returns the length of the next stream if it is to go whole, or else 0; and nil if something protected would go.
local function check()
  select(take())
  local key, kind, protects, ignored = take(), take(), take() == '1', takeSet()
  local minLen, promised, group, consumer, ids = tonumber(take()), take(), take(), take(), takeSet()
  if (kind == 'key' or not protects) and redis.call('TYPE', key).ok ~= 'stream' then return 0 end
  local keepers = {}
  if protects then keepers = groups(key, ignored) end
  if not keepers then return 0 end

  if kind == 'key' then
    local newest = redis.call('XREVRANGE', key, '+', '-', 'COUNT', '1')[1]
    if not newest then return 0 end
    for _, g in ipairs(keepers) do
      if needsAny(key, g, newest[1]) then return nil end
    end
    ends[#ends + 1], ends[#ends + 2] = firstEntry(key, '-', '+'), newest[1]
    return minLen == 0 and not promises(key, newest[1], promised, 0) and redis.call('XLEN', key) or nil
  end

  local newest
  for _, g in ipairs(keepers) do
    if kind == 'consumer' and g.name == group and isPending(key, group, '-', '+', consumer) then return nil end
    for id in pairs(ids) do
      local needed = older(g['last-delivered-id'], id) or g.pending > 0 and not (kind == 'ack' and g.name == group) and isPending(key, g.name, id, id)
      if needed and firstEntry(key, id, id) then return nil end
    end
  end
  for id in pairs((minLen > 0 or promised ~= '') and ids or {}) do
    if (not newest or older(newest, id)) and firstEntry(key, id, id) then newest = id end
  end
  return not (newest and promises(key, newest, promised, minLen)) and 0 or nil
end

local result = {false}
for i = 1, tonumber(take()) do
  result[i + 1] = check()
  if not result[i + 1] then return {} end
end
select(home)
result[#result + 1] = ends

-- Lua cannot pass many thousands of arguments. A command that counts what it removes goes in parts.
local head = tonumber(take())
local first, total = taken + 1, 0
if #ARGV - taken <= WORDS then
  result[1] = redis.pcall(unpack(ARGV, first))
  return result
end
for from = first + head, #ARGV, WORDS do
  local words = {unpack(ARGV, first, first + head - 1)}
  for i = from, math.min(from + WORDS - 1, #ARGV) do words[#words + 1] = ARGV[i] end
  result[1] = redis.pcall(unpack(words))
  if type(result[1]) ~= 'number' then return result end
  total = total + result[1]
end
result[1] = total
return result
