local function letter(n)
  if n == 0 then return "ab" end
  if n == 1 then return "c" end
  if n == 2 then return "def" end
  return "gh"
end

local entries = nil

local function count(key)
  local entry = entries
  while entry ~= nil and entry.key ~= key do entry = entry.next end
  if entry == nil then
    entry = { key = key, count = 0, next = entries }
    entries = entry
  end
  entry.count = entry.count + 1
end

local same = 0
local previous = ""
for _ = 1, 40000 do
  local line = ""
  for i = 0, 3 do
    for j = 0, 3 do
      local key = letter(i) .. "-" .. letter(j)
      count(key)
      line = line .. key .. " "
    end
  end
  if line == previous then same = same + 1 end
  previous = line
end
print(entries.count)
print(same)
print(previous)
