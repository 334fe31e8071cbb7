-- The guarded trim: makes the cuts of one rules.GuardedTrim, and reads the floor in the same step.
-- It never sends an exact MINID, which before 6.2.7 can remove entries past the threshold.
local FIRST_DATED, NODE, NODE_BYTES = '1000000000000-0', 100, 4096

local key = KEYS[1]
local allowed, whole, protects, delref, ignored = tonumber(take()), take() == '1', take() == '1', take() == '1', takeSet()
local length = redis.call('TYPE', key).ok == 'stream' and redis.call('XLEN', key) or 0

local head, headRead = nil, false

-- oldestTaking returns how many of the oldest entries take so many bytes. It weighs them one by
-- one, unless the first are of the mean size.
local function oldestTaking(bytes, mean, most)
  local n, sum, from = 0, 0, '-'
  while n < most do
    local page = redis.call('XRANGE', key, from, '+', 'COUNT', decimal(math.max(1, math.min(n + 8, 64, 2 ^ 20 / mean))))
    if #page == 0 then break end
    for _, entry in ipairs(page) do
      n, sum = n + 1, sum + 8
      for i = 2, #entry[2], 2 do sum = sum + #entry[2][i] + 2 end
      if sum >= bytes then return n end
    end
    if from == '-' and math.abs(sum / n - mean) < mean / 4 then return math.ceil(bytes / mean) end
    from = '(' .. page[#page][1]
  end
  return n
end

-- cut makes the next cut. It returns the number removed, and whether a further call would remove more.
local function cut()
  local before, aged = take(), take()
  local keep, most, over, acked, loss = tonumber(take()), tonumber(take()), tonumber(take()), take() == '1', take() == '1'
  local bytes, overhead, entrySize = tonumber(take()), tonumber(take()), tonumber(take())
  local excess = length - keep
  if excess <= 0 or before == '0-0' then return 0, false end
  if aged ~= '0-0' and firstEntry(key, '-', '(' .. FIRST_DATED) and not firstEntry(key, FIRST_DATED, '(' .. aged) then return 0, false end
  before = before ~= '' and before or nil
  if acked or protects and not loss then
    local lowest = floor(key, ignored)
    if acked and not lowest then return 0, false end
    before = earlier(before, lowest)
  end
  if before == '0-0' or before == '0-1' then return 0, false end

  local again = false
  if bytes > 0 then
    local usage = redis.pcall('MEMORY', 'USAGE', key, 'SAMPLES', '0')
    local size = type(usage) == 'number' and usage - overhead or length * entrySize
    if size <= bytes then return 0, false end
    -- Weights are rough, so a large cut goes half of the way, and measures again.
    again = size - bytes > bytes / 8
    local halves = again and size - bytes > math.max(4 * NODE_BYTES, 2 * size / length)
    excess = math.min(excess, oldestTaking((size - bytes) / (halves and 2 or 1), size / length, math.min(excess, allowed + 1)))
  end
  local budget = math.min(excess, most, allowed)
  if budget <= 0 then return 0, most > 0 end -- LIMIT 0 would mean no limit

  if not headRead then head, headRead = firstEntry(key, '-', '+'), true end
  local removed = 0
  if delref then -- it works entry by entry anyway
    over = 0
  elseif before then
    removed = redis.call('XTRIM', key, 'MINID', '~', before, 'LIMIT', decimal(budget))
  else
    removed = redis.call('XTRIM', key, 'MAXLEN', '~', decimal(keep), 'LIMIT', decimal(budget))
  end
  if bytes > 0 and (removed > 0 or budget == excess) then return removed, budget - removed < NODE and (again or budget < excess) end

  -- Check the result: a node may be larger than usual, or than the budget.
  local left = excess - removed
  if left <= over then return removed, false end
  if removed > 0 and budget - removed < NODE and budget < excess and not whole then return removed, true end
  if before then left = count(key, '-', '(' .. before, math.min(left, math.max(budget - removed, over) + 1)) end
  if left <= over then return removed, false end
  local exact = math.min(left, budget - removed)
  local trim = {'XTRIM', key, 'MAXLEN', decimal(length - removed - exact), delref and 'DELREF' or nil}
  return removed + redis.call(unpack(trim)), exact < left
end

-- cuts returns the total, the length left, 1 if a further call would remove more, and for each cut its
-- count, the oldest ID that it removed, and the oldest that it left.
local function cuts()
  local result = {0, 0, 0}
  while taken < #ARGV do
    local removed, more = cut()
    length, allowed = length - removed, allowed - removed
    result[1], result[#result + 1] = result[1] + removed, removed
    result[#result + 1] = removed > 0 and head or ''
    if removed > 0 then head = firstEntry(key, '-', '+') or successor(named(redis.call('XINFO', 'STREAM', key))['last-generated-id']) end
    result[#result + 1] = removed > 0 and head or ''
    if more then result[3] = 1 end
  end
  result[2] = length
  return result
end

