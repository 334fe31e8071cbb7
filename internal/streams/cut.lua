-- The guarded trim: carries out one rules.Cut, and reads the floor in the same atomic step.
-- Returns the number removed, and 1 if a further call would remove more.
local key = KEYS[1]
local before = ARGV[1] ~= '' and ARGV[1]
local keep, most, over, bytes = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local samples, guarded = ARGV[6], ARGV[7] == '1'
local ignored = {}
for i = 8, #ARGV do ignored[ARGV[i]] = true end

local NODE, PAGE, BYTE_STEPS = 100, 1000, 200

if redis.call('TYPE', key).ok ~= 'stream' then return {0, 0} end
local length = redis.call('XLEN', key)
local budget = math.min(length - keep, most)
if budget <= 0 then return {0, 0} end -- LIMIT 0 would mean no limit

local function lower(id)
  if not before or older(id, before) then before = id end
end

-- An ID too large to add to stands for its successor, which keeps one entry more.
local function successor(id)
  local ms, seq = string.match(id, '^(%d+)-(%d+)$')
  if #seq > 14 then return id end
  return string.format('%s-%.0f', ms, seq + 1)
end

if guarded then
  for _, group in ipairs(groups(key)) do
    if not ignored[group.name] then
      lower(successor(group['last-delivered-id']))
      if group.pending > 0 then lower(redis.call('XPENDING', key, group.name, '-', '+', 1)[1][1]) end
    end
  end
end
if before == '0-0' then return {0, 0} end

local function nodes(limit)
  if before then return redis.call('XTRIM', key, 'MINID', '~', before, 'LIMIT', limit) end
  return redis.call('XTRIM', key, 'MAXLEN', '~', keep, 'LIMIT', limit)
end

local removed = 0
if bytes == 0 then
  removed = nodes(budget)
else
  -- Entries differ in size, so it measures after each node. A LIMIT under a node's
  -- length removes nothing.
  for _ = 1, BYTE_STEPS do
    if redis.call('MEMORY', 'USAGE', key, 'SAMPLES', samples) <= bytes then return {removed, 0} end
    local limit, n = 0, 0
    while n == 0 and limit < budget - removed do
      limit = math.min(4 * limit + 1, budget - removed)
      n = nodes(limit)
    end
    if n == 0 then break end
    removed = removed + n
  end
  if removed > 0 then return {removed, 1} end
  if most >= NODE then return {0, 0} end
end

-- Check the result. Unless the budget ran out, what is left lies within one node.
local left = length - removed - keep
if left <= over then return {removed, 0} end
if removed > 0 and most - removed < NODE then return {removed, 1} end
if before then left = #redis.call('XRANGE', key, '-', '(' .. before, 'COUNT', math.min(left, PAGE)) end
if left <= over then return {removed, 0} end
local exact = math.min(left, most - removed)
removed = removed + redis.call('XTRIM', key, 'MAXLEN', length - removed - exact)
return {removed, (exact < left or left == PAGE) and 1 or 0}
